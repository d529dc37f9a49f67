# Ends an update that failed. With no proven release to go back to, nothing may serve.
exclusively
systemctl stop @{UNDO_UNIT} 2> /dev/null || true
if [ ! -e @{PROVEN} ]; then
    for unit in @{GATEWAY_UNIT} @{TRITON_UNIT}; do
        [ ! -e /etc/systemd/system/$unit ] || systemctl disable --quiet --now $unit
    done
fi
[ @{settled} = 0 ] || rm -f @{UNSETTLED}

# Starts Triton on the record from standard input, or on the proven one if that is empty.
trial=$(cat)
[ ${#trial} = @{size} ]
exclusively
folder=@{ROOT}/triton/@{version}
cmp -s $folder/boot @{ROOT}/boot || install -m 600 $folder/boot @{ROOT}/boot
if ! cmp -s $folder/unit /etc/systemd/system/@{TRITON_UNIT}; then
    install -m 644 $folder/unit /etc/systemd/system/@{TRITON_UNIT}
    systemctl daemon-reload
fi
# After a crash, systemd may have begun on the proven release already.
if [ -n "$trial" ] || [ -e @{UNSETTLED} ] || ! systemctl is-active --quiet @{TRITON_UNIT}; then
    systemctl stop @{TRITON_UNIT}
    touch @{UNSETTLED}
    rm -f @{RUN}/trial
    [ -z "$trial" ] || echo "$trial" > @{RUN}/trial
    systemctl start @{TRITON_UNIT}
fi
systemctl show --property InvocationID @{TRITON_UNIT}

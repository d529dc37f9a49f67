# Makes the record on standard input the proven one, if the run that was proved is still going.
record=$(cat)
[ ${#record} = @{size} ]
cd @{ROOT}
for unit in @{TRITON_UNIT} @{GATEWAY_UNIT}; do
    systemctl is-enabled --quiet $unit || systemctl enable --quiet $unit
done
echo "$record" > proven.new
# All that a boot needs, with the image, which Docker does not flush.
sync --file-system . /etc/systemd/system
exclusively
if [ "$(systemctl show --property InvocationID --value @{TRITON_UNIT})" != @{run} ] ||
    ! systemctl is-active --quiet @{TRITON_UNIT}; then
    exit 3
fi
content() { grep -E '^(model|image)=' "$1"; }
if [ -e proven ] && [ "$(content proven)" != "$(content proven.new)" ]; then ln -f proven previous; fi
mv -f proven.new proven
sync .
systemctl stop @{UNDO_UNIT} 2> /dev/null || true
rm -f @{UNSETTLED} @{REVIVALS}

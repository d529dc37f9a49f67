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
    # One that is still loading has no request to finish, and ignores the signal to stop.
    status=0
    curl --disable --noproxy '*' --silent --max-time 5 --output /dev/null \
        http://127.0.0.1:@{HTTP_PORT}/v2/health/live || status=$?
    if [[ $status == @(7|52|56) ]]; then docker kill @{CONTAINER} &> /dev/null || true; fi
    systemctl stop @{TRITON_UNIT}
    touch @{UNSETTLED}
    rm -f @{RUN}/trial
    [ -z "$trial" ] || echo "$trial" > @{RUN}/trial
    systemctl start @{TRITON_UNIT}
fi
systemctl show --property InvocationID @{TRITON_UNIT}

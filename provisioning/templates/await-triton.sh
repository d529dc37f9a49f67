# Exits with 0 when Triton is ready, 3 when this start of it has ended, and 4 when time is up.
while [ $SECONDS -lt @{seconds} ]; do
    state=$(systemctl show --property InvocationID --property SubState @{TRITON_UNIT})
    [[ $state == *InvocationID=@{invocation}* && $state == *SubState=running* ]] || exit 3
    if curl --disable --noproxy '*' --fail --silent --max-time 5 --output /dev/null \
        http://127.0.0.1:@{HTTP_PORT}/v2/health/ready; then
        exit 0
    fi
    sleep 0.25
done
exit 4

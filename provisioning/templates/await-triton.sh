# Exits with 0 when Triton is ready, 3 when this start of it has ended, 4 when time is up, and 5
# when a model's process has died, for which Triton would wait for ever.
dead_children() {
    pid=$(docker inspect --format '{{.State.Pid}}' @{CONTAINER}) || return 0
    for child in $(cat /proc/"$pid"/task/*/children); do
        # As in model_processes.py: Triton also inherits orphans, a model's forked workers too.
        read -r _ name state _ _ _ _ _ flags _ < "/proc/$child/stat" || continue
        if [ "$name $state" = "(triton_python_b) Z" ] && ! ((flags & 0x40)); then echo "$child"; fi
    done
}
dead= next=10
while [ $SECONDS -lt @{seconds} ]; do
    state=$(systemctl show --property InvocationID --property SubState @{TRITON_UNIT})
    [[ $state == *InvocationID=@{invocation}* && $state == *SubState=running* ]] || exit 3
    if curl --disable --noproxy '*' --fail --silent --max-time 5 --output /dev/null \
        http://127.0.0.1:@{HTTP_PORT}/v2/health/ready; then
        exit 0
    fi
    if [ $SECONDS -ge $next ]; then
        before=$dead dead=$(dead_children 2> /dev/null) next=$((SECONDS + 10))
        if [ -n "$before" ] && grep -qxF "$before" <<< "$dead"; then exit 5; fi
    fi
    sleep 0.2
done
exit 4

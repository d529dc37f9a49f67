exclusively
ln -sfn @{ROOT}/gateway/@{version} @{RUN}/gateway
stale=
for pair in unit:@{GATEWAY_UNIT} agent-unit:@{AGENT_UNIT}; do
    wanted=@{RUN}/gateway/${pair%:*} installed=/etc/systemd/system/${pair#*:}
    # A failed upgrade goes back to a version that may have no agent.
    if [ -e "$wanted" ] && ! cmp -s "$wanted" "$installed"; then
        install -m 644 "$wanted" "$installed"
        stale=yes
    fi
done
[ -z "$stale" ] || systemctl daemon-reload
master=$(systemctl show --property MainPID --value @{GATEWAY_UNIT})
workers=$(grep -ls "^PPid:\s*$master$" /proc/[0-9]*/status || true)
systemctl reload-or-restart @{GATEWAY_UNIT}
[ ! -e @{RUN}/gateway/agent-unit ] || systemctl start @{AGENT_UNIT}
# For a moment the old workers still take connections, with the old key and certificate.
# Each adds "is shutting down" to its title when it stops doing so.
deadline=$((SECONDS + 10))
for worker in $workers; do
    while grep -aqsz '^nginx: worker process *$' "${worker%status}cmdline" && [ $SECONDS -lt $deadline ]; do
        sleep 0.05
    done
done

exclusively
ln -sfn @{ROOT}/gateway/@{version} @{RUN}/gateway
if ! cmp -s @{RUN}/gateway/unit /etc/systemd/system/@{GATEWAY_UNIT}; then
    install -m 644 @{RUN}/gateway/unit /etc/systemd/system/@{GATEWAY_UNIT}
    systemctl daemon-reload
fi
master=$(systemctl show --property MainPID --value @{GATEWAY_UNIT})
workers=$(grep -ls "^PPid:\s*$master$" /proc/[0-9]*/status || true)
systemctl reload-or-restart @{GATEWAY_UNIT}
# For a moment the old workers still take connections, with the old key and certificate.
# Each adds "is shutting down" to its title when it stops doing so.
deadline=$((SECONDS + 10))
for worker in $workers; do
    while grep -aqsz '^nginx: worker process *$' "${worker%status}cmdline" && [ $SECONDS -lt $deadline ]; do
        sleep 0.05
    done
done

# Put the guard in `$staged` in place, once it has shown that it works: a guard that is armed
# already must not give way to one with a bad token.
trap 'rm -rf "$staged"' EXIT
python3 -I "$staged/guard.pyz" check "$staged/config.json"

exec 9> /run/tritonup-guard.lock
flock 9
install -d -m 0700 /opt/tritonup-guard
mv -f "$staged/guard.pyz" "$staged/config.json" /opt/tritonup-guard/
install -m 0644 "$staged"/tritonup-guard.{service,timer} /etc/systemd/system/
systemctl daemon-reload
systemctl enable --quiet --now tritonup-guard.timer
# So that it survives a loss of power, too.
sync /opt/tritonup-guard/* /opt/tritonup-guard /etc/systemd/system/tritonup-guard.* \
    /etc/systemd/system/timers.target.wants

if ! systemctl start tritonup-guard.service; then
    journalctl --unit tritonup-guard.service --lines 10 --no-pager --output cat
    exit 1
fi

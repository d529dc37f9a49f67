# If a first boot changes the machine's id under journald, `journalctl` looks for another folder
# than the one that is written. Triton's log would then read as empty.
if [ -z "$(journalctl --quiet --lines 1 2> /dev/null)" ]; then
    systemctl try-restart systemd-journald.service || true
fi

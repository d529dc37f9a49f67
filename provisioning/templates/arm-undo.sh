exclusively
systemctl stop @{UNDO_UNIT} 2> /dev/null || true
cat > @{RUN}/undo
systemd-run --quiet --collect --unit @{UNDO_UNIT} bash @{RUN}/undo

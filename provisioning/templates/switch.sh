cd @{folder}
ln -sfn @{version} next
mv -fT next current
sync .
if ! cmp -s current/unit /etc/systemd/system/@{unit}; then
    install -m 644 current/unit /etc/systemd/system/@{unit}
    systemctl daemon-reload
fi
systemctl is-enabled --quiet @{unit} || systemctl enable --quiet @{unit}
systemctl @{verb} @{unit}
systemctl show --property InvocationID @{unit}

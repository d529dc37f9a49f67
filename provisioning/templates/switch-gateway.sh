exclusively
ln -sfn @{ROOT}/gateway/@{version} @{RUN}/gateway
if ! cmp -s @{RUN}/gateway/unit /etc/systemd/system/@{GATEWAY_UNIT}; then
    install -m 644 @{RUN}/gateway/unit /etc/systemd/system/@{GATEWAY_UNIT}
    systemctl daemon-reload
fi
systemctl reload-or-restart @{GATEWAY_UNIT}

cd @{FOLDER} 2> /dev/null || exit 0
if [ -e /etc/systemd/system/@{TIMER} ]; then
    systemctl disable --quiet --now @{TIMER}
    systemctl stop @{SERVICE}
    systemctl reset-failed @{SERVICE} 2> /dev/null || true
    rm -f /etc/systemd/system/@{SERVICE} /etc/systemd/system/@{TIMER}
    [ ! -d /run/systemd/system ] || systemctl daemon-reload
fi
[ ! -e opened-ufw ] || ufw delete allow 80/tcp || true
rm -f served/*/*.conf
systemctl reload @{GATEWAY_UNIT} 2> /dev/null || true
rm -rf keeper report.json request.pem asked opened-ufw
if getent passwd @{USER} > /dev/null; then
    chown -hR root: certbot
    userdel --force @{USER}
fi

[ -s /opt/tritonup-guard/guard.pyz ] && [ -s /opt/tritonup-guard/config.json ] &&
    [ -s /etc/systemd/system/tritonup-guard.service ] &&
    systemctl is-enabled --quiet tritonup-guard.timer &&
    systemctl is-active --quiet tritonup-guard.timer

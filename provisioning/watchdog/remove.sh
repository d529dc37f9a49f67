if [ -e /etc/systemd/system/tritonup-guard.timer ]; then
    systemctl disable --quiet --now tritonup-guard.timer
    systemctl stop tritonup-guard.service
    rm -f /etc/systemd/system/tritonup-guard.{service,timer}
    systemctl daemon-reload
fi
rm -rf /opt/tritonup-guard /opt/tritonup-guard.new.* /var/lib/tritonup-guard /run/tritonup-guard

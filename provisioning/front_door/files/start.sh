# Runs this version of the door's own services. It restarts only those that must.
exclusively
getent passwd @{DOOR_USER} > /dev/null || useradd --system --user-group --no-create-home \
    --home-dir /nonexistent --shell /usr/sbin/nologin @{DOOR_USER}
# The keeper restarts them after an unattended upgrade, once no request is held.
if [ -d /etc/needrestart/conf.d ]; then
    echo '$nrconf{override_rc}{qr(^tritonup-)} = 0;' > /etc/needrestart/conf.d/tritonup-door.conf
fi
units=@{CODE}/@{version}/units
install -D -m 644 "$units/sysctl.conf" /etc/sysctl.d/60-tritonup-door.conf
/usr/lib/systemd/systemd-sysctl /etc/sysctl.d/60-tritonup-door.conf
install -m 644 "$units"/*.service /etc/systemd/system/
systemctl daemon-reload
systemctl enable --quiet @{KEEPER_UNIT} @{ROOM_UNIT}
verb=start
[ "$(readlink @{CODE}/current)" = @{version} ] || verb=restart
ln -sfn @{version} @{CODE}/current
systemctl $verb @{KEEPER_UNIT} @{ROOM_UNIT}

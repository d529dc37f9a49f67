cd @{FOLDER}
# Certbot answers the internet, so it runs as a user that can read none of the host's secrets.
getent passwd @{USER} > /dev/null || useradd --system --user-group --no-create-home \
    --home-dir /nonexistent --shell /usr/sbin/nologin @{USER}
mkdir -p -m 700 certbot
chown -hR @{USER}: certbot
install -m 644 keeper/@{SERVICE} keeper/@{TIMER} /etc/systemd/system/
systemctl daemon-reload
# On the user's own host, port 80 is theirs to free and to open.
if [ @{rented} = 1 ]; then
    # An image that comes with nginx serves its welcome page there.
    systemctl disable --quiet --now nginx.service 2> /dev/null || true
    if [[ $(ufw status 2> /dev/null) == "Status: active"* ]]; then
        ufw allow 80/tcp
        touch opened-ufw
    fi
fi
touch asked
# A run that was under way has the old settings, and leaves the file.
for _ in 1 2; do
    [ ! -e asked ] || systemctl start @{SERVICE} ||
        { journalctl --unit @{SERVICE} --output cat --lines 15 --no-pager >&2; exit 1; }
done
systemctl enable --quiet --now @{TIMER}

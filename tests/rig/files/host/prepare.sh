# Turns an installed system into an image: nothing that identifies a host, nothing that runs by itself.
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /etc/cloud/cloud.cfg.d/90_dpkg.cfg
: > /etc/machine-id
systemctl mask apt-daily.timer apt-daily-upgrade.timer console-getty.service dpkg-db-backup.timer \
    e2scrub_all.timer e2scrub_reap.service fstrim.timer systemd-pstore.service
mkdir -p /var/lib/docker

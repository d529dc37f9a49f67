rm -f /etc/systemd/system/multi-user.target.wants/nginx.service
systemctl unmask nginx.service
systemctl disable --now nginx.service
rm @{ROOT}/nginx-masked

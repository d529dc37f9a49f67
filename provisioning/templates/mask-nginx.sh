# Otherwise the package starts its default site on port 80.
touch @{ROOT}/nginx-masked
systemctl mask nginx.service

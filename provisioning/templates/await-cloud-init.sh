# Its verdict does not matter: a host whose first boot had errors may still serve.
state=$(systemctl is-system-running 2> /dev/null) || true
if [[ $state == @(initializing|starting) ]] && command -v cloud-init > /dev/null; then
    cloud-init status --wait || true
fi

# Its verdict does not matter: a host whose first boot had errors may still serve.
if command -v cloud-init > /dev/null && [ ! -e /run/cloud-init/result.json ]; then
    cloud-init status --wait || true
fi

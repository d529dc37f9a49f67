# The file `owner` has three lines: the stack's identity, this claim's token, and the stack's name.
mkdir -p -m 700 @{RUN}
exec 9> @{RUN}/claim.lock
flock 9
if [ -s @{ROOT}/owner ] && ! grep -qxF -e @{owner} -e @{token} @{ROOT}/owner; then
    tail -n 1 @{ROOT}/owner
    exit 3
fi
mkdir -p @{ROOT}
chmod 711 @{ROOT}
mkdir -p -m 700 @{MODELS} @{ROOT}/triton @{ROOT}/gateway
# Only what differs is written, so that this works on a full disk.
keep() {
    [ "$(cat "$1" 2> /dev/null)" != "$2" ] || return 0
    printf '%s\n' "$2" > "$1.new"
    sync "$1.new"
    mv -f "$1.new" "$1"
}
IFS= read -r -d '' uninstall
IFS= read -r -d '' store
keep @{UNINSTALL} "$uninstall"
keep @{ROOT}/store.py "$store"
keep @{ROOT}/owner "$(printf '%s\n' @{owner} @{token} @{name})"
# Not www-data, as which the host's own sites run.
getent passwd @{GATEWAY_USER} > /dev/null || useradd --system --user-group --no-create-home \
    --home-dir /nonexistent --shell /usr/sbin/nologin @{GATEWAY_USER}
# Ubuntu would restart Triton whenever an unattended upgrade replaces a library.
if [ -d /etc/needrestart/conf.d ]; then
    keep /etc/needrestart/conf.d/tritonup.conf '$nrconf{override_rc}{qr(^tritonup-triton)} = 0;'
fi

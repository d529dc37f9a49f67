# Keeps all but root and the gateway away from the front, which checks no key. With --check, only
# tells whether the rules are in place.
set -euo pipefail
mode=${1:-}
rule() {
    iptables --wait --check "$@" 2> /dev/null || { [ "$mode" != --check ] && iptables --wait --insert "$@"; }
}
to_front=(-p tcp --syn -d 127.0.0.1 --dport @{FRONT_PORT})
rule OUTPUT "${to_front[@]}" -m owner ! --uid-owner 0 -m owner ! --uid-owner @{GATEWAY_USER} \
    -j REJECT --reject-with tcp-reset
# Docker can be set up to let its containers' packets through to loopback.
rule INPUT ! -i lo "${to_front[@]}" -j DROP

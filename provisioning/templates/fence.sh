# Keeps all but root and the gateway away from Triton, whose model control runs code. With --check,
# only tells whether the rules are in place.
set -euo pipefail
mode=${1:-}
rule() {
    iptables --wait --check "$@" 2> /dev/null || { [ "$mode" != --check ] && iptables --wait --insert "$@"; }
}

# Other containers, and the host's neighbours: Docker before version 28 forwards their packets to
# ports that are published on loopback.
chain=DOCKER-USER
iptables --wait --list-rules $chain &> /dev/null || chain=FORWARD
rule $chain -o tritonup0 ! -i tritonup0 -m conntrack --ctstate NEW -j DROP

# The host's other users, by the published ports or by the container's own address.
others=(-m owner ! --uid-owner 0 -m owner ! --uid-owner @{GATEWAY_USER} -j REJECT --reject-with tcp-reset)
rule OUTPUT -p tcp --syn -m conntrack --ctorigdst 127.0.0.1 \
    --ctorigdstport @{HTTP_PORT}:@{GRPC_PORT} "${others[@]}"
rule OUTPUT -o tritonup0 -p tcp --syn "${others[@]}"

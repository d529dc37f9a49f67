# Prints the proven record, and a `sound` line for each thing that is as it was deployed.
cd @{ROOT} 2> /dev/null || exit 0
runs() { systemctl is-active --quiet "$1"; }
# It is `activating` for a second after an upgrade of its code.
agent_runs() { [[ $(systemctl is-active @{AGENT_UNIT}) = activ* ]]; }
whole() { (cd "$1" && sha256sum --check --status SHA256SUMS) 2> /dev/null; }
@{STORE_COMMAND} audit 2> /dev/null || true
[ -e proven ] || exit 0
cat proven
systemctl show --property InvocationID @{TRITON_UNIT}

folder=@{ROOT}/gateway/$(sed -n 's/^gateway=//p' proven)
if whole "$folder" && [ "$(readlink @{RUN}/gateway)" = "$folder" ] &&
    cmp -s "$folder/unit" /etc/systemd/system/@{GATEWAY_UNIT} && runs @{GATEWAY_UNIT} &&
    { [ ! -e "$folder/agent-unit" ] || agent_runs; }; then
    echo sound=gateway
fi

folder=triton/$(sed -n 's/^triton=//p' proven)
if whole "$folder"; then
    echo sound=folder
    if bash "$folder/fence" --check; then echo sound=fence; fi
fi
if cmp -s "$folder/unit" /etc/systemd/system/@{TRITON_UNIT} && cmp -s "$folder/boot" boot; then
    echo sound=unit
fi
if [ "$(systemctl is-enabled @{TRITON_UNIT} @{GATEWAY_UNIT})" = $'enabled\nenabled' ]; then
    echo sound=enabled
fi
[ -e @{UNSETTLED} ] || echo sound=settled
# Triton calls itself ready whatever its models do, so each is asked.
mapfile -t urls < <(sed -nE 's|^model=\S+ (.*)|http://127.0.0.1:@{HTTP_PORT}/v2/models/\1/ready|p' proven)
if runs @{TRITON_UNIT} &&
    curl --disable --noproxy '*' --fail --fail-early --silent --max-time 10 "${urls[@]}" > /dev/null; then
    echo sound=running
fi
[ -z "$(ls -A @{DEAD_MODELS} 2> /dev/null)" ] || echo dead=models

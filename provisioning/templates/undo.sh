# Runs on the host during an update, and goes back if the deploying computer leaves or falls silent.
attended() {
    read -r _ sshd < @{DEPLOYER_FILE} && [ -d "/proc/$sshd" ] &&
        [ -n "$(find @{DEPLOYER_FILE} -newermt '-90 seconds')" ]
}
exec 9> @{RUN}/lock
while flock 9 && attended; do
    flock --unlock 9
    sleep 1
done
echo "undone none" > @{DEPLOYER_FILE}
rm -f @{RUN}/trial
proven=@{ROOT}/gateway/$(sed -n 's/^gateway=//p' @{PROVEN})
if [ "$(readlink @{RUN}/gateway)" != "$proven" ]; then
    ln -sfn "$proven" @{RUN}/gateway
    systemctl reload-or-restart @{GATEWAY_UNIT}
fi
[ ! -e @{UNSETTLED} ] || systemctl restart @{TRITON_UNIT}

# Runs a version of the front beside the proven one, with the settings on standard input. It takes
# all new connections. Exits with 3 if it does not start.
settings=$(cat)
[ ${#settings} = @{size} ]
exclusively
folder=@{FRONT_VERSIONS}/@{version} unit=@{FRONT}@@{version}.service container=@{FRONT}-@{version}
mkdir -p -m 700 @{FRONT_RUN}
echo front=@{version} > @{FRONT_RUN}/trial
before=$(cat @{FRONT_RUN}/settings.json 2> /dev/null || true)
echo "$settings" > @{FRONT_RUN}/settings.new
mv -f @{FRONT_RUN}/settings.new @{FRONT_RUN}/settings.json

if ! cmp -s $folder/unit /etc/systemd/system/@{FRONT}@.service; then
    install -m 644 $folder/unit /etc/systemd/system/@{FRONT}@.service
    systemctl daemon-reload
fi
systemctl is-enabled --quiet $unit || systemctl enable --quiet $unit
bash $folder/fence
# What an interrupted update has left would get the connections.
for other in $(ls @{FRONT_VERSIONS}); do
    grep -qsxF "front=$other" @{PROVEN} @{FRONT_RUN}/trial || systemctl stop --no-block "@{FRONT}@$other" || true
done

if [ @{rewritten} = 0 ] && systemctl is-active --quiet $unit &&
    curl --disable --noproxy '*' --fail --silent --max-time 20 --output /dev/null \
        http://127.0.0.1:@{FRONT_PORT}/health; then
    # So that it has read them before a model that an alias has left is unloaded.
    [ "$before" = "$settings" ] || sleep @{recheck_seconds}
    exit 0
fi
if systemctl is-active --quiet $unit; then docker kill $container &> /dev/null || true; fi
# If this version is still finishing the requests of an earlier run, this waits for it.
exec 9>&-
systemctl restart $unit
run=$(systemctl show --property InvocationID --value $unit)
deadline=$((SECONDS + 120))
while [ $SECONDS -lt $deadline ]; do
    [[ $(docker logs $container 2>&1 || true) != *" listens at "* ]] || exit 0
    state=$(systemctl show --property InvocationID --property SubState $unit)
    [[ $state == *InvocationID=$run* && $state == *SubState=running* ]] || break
    sleep 0.3
done
journalctl --sync || true
journalctl "_SYSTEMD_INVOCATION_ID=$run" --output cat --lines 15 --no-pager
exit 3

# Leaves only the front that has passed the proof, if any. The others finish their requests first.
if [ -d @{FRONT_VERSIONS} ]; then
    kept=$(sed -n 's/^front=//p' @{PROVEN} 2> /dev/null || true)
    rm -f @{FRONT_RUN}/trial
    if [ -n "$kept" ]; then
        mkdir -p -m 700 @{FRONT_RUN}
        sed -n 's/^front_settings=//p' @{PROVEN} > @{FRONT_RUN}/settings.new
        mv -f @{FRONT_RUN}/settings.new @{FRONT_RUN}/settings.json
        systemctl start --no-block "@{FRONT}@$kept" || true
    fi
    for version in $(ls @{FRONT_VERSIONS}); do
        [ "$version" != "$kept" ] || continue
        systemctl stop --no-block "@{FRONT}@$version" 2> /dev/null || true
        rm -f "/etc/systemd/system/multi-user.target.wants/@{FRONT}@$version.service"
        rm -rf "@{FRONT_VERSIONS}/$version" # It holds secrets, and a front reads it only as it starts.
    done
    [ -n "$kept" ] || rm -rf @{FRONT_VERSIONS}
fi

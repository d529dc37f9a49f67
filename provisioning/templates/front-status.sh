# Follows status.sh. Says `amiss` unless the proven front, and no other, is as it was deployed.
front=$(sed -n 's/^front=//p' proven)
if [ -n "$front" ]; then
    folder=@{FRONT_VERSIONS}/$front
    if whole "$folder"; then echo sound=front-folder; else echo amiss=front; fi
    { cmp -s "$folder/unit" /etc/systemd/system/@{FRONT}@.service && bash "$folder/fence" --check &&
        systemctl is-enabled --quiet "@{FRONT}@$front.service" && runs "@{FRONT}@$front.service" &&
        [ "front_settings=$(cat @{FRONT_RUN}/settings.json)" = "$(grep ^front_settings= proven)" ] &&
        curl --disable --noproxy '*' --fail --silent --max-time 10 --output /dev/null \
            http://127.0.0.1:@{FRONT_PORT}/health; } 2> /dev/null || echo amiss=front
fi
[ "$(ls @{FRONT_VERSIONS} 2> /dev/null)" = "$front" ] || echo amiss=front

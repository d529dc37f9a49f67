# Some of a cloud's images turn ufw on. The cloud's firewall and nginx decide who may call.
if [[ $(ufw status 2> /dev/null) == "Status: active"* ]]; then ufw allow @{ports}/tcp; fi

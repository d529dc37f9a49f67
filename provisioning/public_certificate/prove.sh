# At 127.0.0.1 the gateway shows the stack's own certificate. A reload takes a moment.
ask() {
    curl --disable --noproxy '*' --silent --max-time 5 --output /dev/null "$@" \
        --cacert @{FOLDER}/keeper/roots.pem --capath /nonexistent --connect-to ::127.0.0.3: @{url}
}
until ask; do
    [ $SECONDS -lt 20 ] || { ask --show-error; exit; }
    sleep 0.1
done

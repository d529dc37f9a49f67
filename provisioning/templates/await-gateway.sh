# A reload takes a moment. curl reads the header with the key from its input.
header=$(cat)
while [ $SECONDS -lt 30 ]; do
    if curl --disable --noproxy '*' --fail --silent --max-time 5 --output /dev/null --header @- \
        --cacert @{RUN}/gateway/ca.pem https://127.0.0.1:@{port}/v2/health/live <<< "$header"; then
        exit 0
    fi
    sleep 0.1
done
journalctl --unit @{GATEWAY_UNIT} --output cat --lines 15 --no-pager
exit 1

# Follows status.sh. An app's models have no names in the record, and it is ready when they all are.
if grep -q '^app=' proven && runs @{TRITON_UNIT} &&
    curl --disable --noproxy '*' --fail --silent --max-time 10 --output /dev/null \
        http://127.0.0.1:@{HTTP_PORT}/v2/health/ready; then
    echo sound=running
fi

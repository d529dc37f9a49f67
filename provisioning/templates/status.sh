# Prints each service's last proven version, and the same as `serving` if that is what runs.
for service in triton gateway; do
    proven=$(readlink "@{ROOT}/$service/proven") || continue
    echo "proven_$service=$proven"
    [ "$(readlink "@{ROOT}/$service/current")" = "$proven" ] || continue
    systemctl is-active --quiet "tritonup-$service.service" || continue
    systemctl is-enabled --quiet "tritonup-$service.service" || continue
    if [ $service = triton ]; then
        curl --disable --noproxy '*' --fail --silent --max-time 10 --output /dev/null \
            http://127.0.0.1:@{HTTP_PORT}/v2/health/ready || continue
    fi
    echo "serving_$service=$proven"
done

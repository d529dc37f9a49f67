#!/bin/bash
# Runs on a test host: a cluster of one node, and S3 storage beside it. Its files are in /etc/node.
# Arguments: the host's address, and how many GPUs the node claims to have.
set -euo pipefail
address=$1 gpus=$2
cd /etc/node
export KUBECONFIG=/etc/node/admin.yaml
run() { systemd-run --quiet --unit "$1" --property Restart=always --property RestartSec=0.5 "$@"; }
patiently() { for _ in $(seq 1200); do "$@" &> /tmp/last && return; sleep 0.2; done; cat /tmp/last; false; }

run etcd --data-dir /run/etcd --log-level error --logger zap
run kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address "$address" \
    --advertise-address "$address" --service-cluster-ip-range 10.96.0.0/24 \
    --tls-cert-file "$PWD/server.pem" --tls-private-key-file "$PWD/server.pem" \
    --watch-cache=false --token-auth-file "$PWD/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer https://rig.test --service-account-key-file "$PWD/server.pem" \
    --service-account-signing-key-file "$PWD/server.pem" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$PWD/server.pem" --kubelet-client-key "$PWD/server.pem"
mkdir -p /var/lib/docker/weed
run weed server -dir /var/lib/docker/weed -ip 127.0.0.1 -master.peers none -master.telemetry=false \
    -master.volumeSizeLimitMB 1024 -volume.max 32 -s3 -s3.ip.bind "$address" -s3.port.iceberg 0 \
    -s3.config "$PWD/storage.json"

# The kubelet insists on these values. It gets plain files, since the kernel is this machine's.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
    echo "${setting#*=}" > "/run/${setting#*/}"
    mount --bind "/run/${setting#*/}" "/proc/sys/${setting%=*}"
done
ln -s /dev/null /dev/kmsg
mount --make-rshared /
mount --make-rshared /var/lib/docker
echo 1 > /proc/sys/net/ipv4/ip_forward
systemctl start containerd
# The pulls would otherwise wait for the first pod.
ctr --namespace k8s.io images pull nvcr.io/nvidia/tritonserver:pause > /dev/null &

patiently curl --fail --silent --cacert ca.crt --header "Authorization: Bearer $(cat admin.token)" \
    "https://$address:6443/readyz"
run kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --root-ca-file "$PWD/ca.crt" --horizontal-pod-autoscaler-sync-period 1s --kube-api-qps 200
run kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
run kubelet --kubeconfig "$KUBECONFIG" --config "$PWD/kubelet.yaml" --node-ip "$address" \
    --hostname-override node --root-dir /var/lib/docker/kubelet
# With its defaults, it too would tune the kernel.
run kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override node --proxy-mode iptables \
    --cluster-cidr 10.244.0.0/24 --iptables-min-sync-period 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0

kubectl apply --filename namespace.yaml
patiently sh -c "echo 's3.bucket.create -name models' | weed shell -master 127.0.0.1:9333 | grep -i 'created bucket'"
patiently kubectl patch node node --subresource status --type merge \
    --patch '{"status": {"capacity": {"nvidia.com/gpu": "'"$gpus"'"}}}'
patiently kubectl get serviceaccount default --namespace serving
patiently kubectl auth can-i create deployments --namespace serving --as deployer
wait $!
kubectl wait node node --for condition=Ready --timeout 240s

export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
install=(apt-get install -q -y --no-upgrade --no-remove -o Acquire::Retries=3
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold @{packages})
plan=$("${install[@]}" --simulate) || { echo "$plan"; exit 100; }
for driver in @{protected}; do
    if grep -F "Inst ${driver%%:*} " <<< "$plan"; then
        echo "This would upgrade the loaded NVIDIA driver. Run 'apt-get upgrade' and reboot first."
        exit 1
    fi
done
"${install[@]}"

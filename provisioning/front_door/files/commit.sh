# Records the gateway and the models that a boot needs, and removes all that no wake will use.
exclusively
cd @{ROOT}
cat > proven.new
sync --file-system .
mv -f proven.new proven
systemctl enable --quiet @{GATEWAY_UNIT}
@{STORE_COMMAND} prune $(sed -nE 's/^model=(\S+) .*/\1/p' proven) > /dev/null
find gateway -mindepth 1 -maxdepth 1 -type d ! -name @{gateway} -exec rm -rf {} +
find @{RELEASES} -mindepth 1 -maxdepth 1 ! -name @{release} -exec rm -rf {} +
cd @{CODE}
kept=$(echo current; for code in $(readlink current) $(cat @{RELEASES}/@{release}/code); do
    echo "$code"
    cat "$code/environment"
done)
for name in *; do grep -qxF "$name" <<< "$kept" || rm -rf "$name"; done

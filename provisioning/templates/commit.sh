# Marks what runs as proven, and prunes all but that and the release and layer before it.
cd @{ROOT}
if [ -e triton/proven/uses ] && ! cmp -s triton/proven/uses triton/current/uses; then
    cp triton/proven/uses previous
fi
for service in triton gateway; do
    version=$(readlink $service/current)
    ln -sfn "$version" $service/next
    mv -fT $service/next $service/proven
    sync $service
    find $service -mindepth 1 -maxdepth 1 -type d ! -name "$version" -exec rm -rf {} +
done
touch previous
kept() { grep -qxF "$1" triton/current/uses previous; }
for path in releases/*; do
    name=${path#releases/}
    [ "$name" = current ] || kept "${name%.sha256}" || rm -rf "$path"
done
for layer in $(docker images tritonup-models --format '{{.Repository}}:{{.Tag}}'); do
    kept "$layer" || docker rmi "$layer" || true
done

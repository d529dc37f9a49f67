# systemd runs this at each start of Triton. A release on trial gets one start: after a crash or a
# reboot, the proven one comes back.
set -euo pipefail
mkdir -p -m 700 @{RUN}
if [ -e @{RUN}/trial ]; then
    mv @{RUN}/trial @{RUN}/started
else
    [ -e @{PROVEN} ] || exit 78
    cp @{PROVEN} @{RUN}/started
    rm -f @{UNSETTLED}
fi
mkdir -p @{MODELS}/live
find @{MODELS}/live -mindepth 1 -delete
loads=()
while read -r key encoded; do
    name=$(printf %b "${encoded//%/\\x}")
    ln -s "../store/$key" "@{MODELS}/live/$name"
    loads+=("--load-model=$name")
done < <(sed -n 's/^model=//p' @{RUN}/started)
exec bash "@{ROOT}/triton/$(sed -n 's/^triton=//p' @{RUN}/started)/start" "${loads[@]}"

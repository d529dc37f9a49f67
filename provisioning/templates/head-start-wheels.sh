# Fills pip's cache. Only wheels, so that no package's code runs here.
. /srv/env
download() {
    python3 -m pip download --only-binary :all: --progress-bar off --constraint /srv/constraints.txt \
        --dest "$TMPDIR" --requirement /srv/options.txt "$@"
}
mkdir -p "$TMPDIR"
trap 'rm -rf "$TMPDIR"' EXIT
download --requirement /srv/requirements.txt && exit
# One package that has no wheel must not hold the others back.
while read -r line; do download "$line" < /dev/null || true; done < /srv/requirements.txt
exit 1

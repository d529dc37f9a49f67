# Usage: sh install.sh ENVIRONMENT REQUIREMENTS
# An environment of the app's own, which sees the image's packages and replaces none of them.
set -eu
python3 -m venv --without-pip --system-site-packages "$1"
if "$1/bin/python3" -m pip --version > /dev/null 2>&1; then
    set -- "$2" "$1/bin/python3" -m pip
else
    set -- "$2" python3 -m pip --python "$1/bin/python3"
fi
requirements=$1
shift
PIP_ROOT_USER_ACTION=ignore exec "$@" install --no-cache-dir --no-input \
    --disable-pip-version-check --requirement "$requirements"

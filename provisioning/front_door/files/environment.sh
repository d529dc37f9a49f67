# Makes the Python environment for the pinned packages on standard input.
environment=@{CODE}/@{name}
pins=$(mktemp)
trap 'rm -f "$pins"' EXIT
cat > "$pins"
rm -rf "$environment"
python3 -m venv "$environment"
"$environment/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --no-compile \
    --only-binary :all: --requirement "$pins"
sync --file-system "$environment"
touch "$environment/whole"

path=@{path}
mkdir -p "${path%/*}/"
draft=$(mktemp "${path%/*}/.tritonup.XXXXXX")
trap 'rm -f "$draft"' EXIT
cat > "$draft"
# A link that breaks looks like the end of the input.
[ "$(stat -c %s "$draft")" = @{size} ]
chmod @{mode} "$draft"
sync "$draft"
mv -fT "$draft" "$path"

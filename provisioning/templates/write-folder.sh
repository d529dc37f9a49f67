path=@{path}
mkdir -p "${path%/*}/"
umask 077
draft=$(mktemp -d "${path%/*}/.tritonup.XXXXXX")
trap 'rm -rf "$draft"' EXIT
tar --extract --gzip --touch --no-same-owner --directory "$draft"
find "$draft" -exec sync {} +
rm -rf "$path"
mv -T "$draft" "$path"

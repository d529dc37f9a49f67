# The file `owner` has three lines: the stack's identity, this claim's token, and the stack's name.
if [ -s @{ROOT}/owner ] && ! grep -qxF -e @{owner} -e @{token} @{ROOT}/owner; then
    tail -n 1 @{ROOT}/owner
    exit 3
fi
mkdir -p @{ROOT}
chmod 711 @{ROOT}
mkdir -p -m 700 @{RELEASES} @{ROOT}/triton @{ROOT}/gateway
cat > @{UNINSTALL}.new
mv -f @{UNINSTALL}.new @{UNINSTALL}
printf '%s\n' @{owner} @{token} @{name} > @{ROOT}/owner.new
sync @{ROOT}/owner.new @{UNINSTALL}
mv -f @{ROOT}/owner.new @{ROOT}/owner

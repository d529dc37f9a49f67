mkdir -p -m 700 @{HOME} @{ORDERS} @{RELEASES}
mkdir -p @{CODE}
dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | sed -n 's/^installed /package=/p'
[ ! -e @{ROOT}/nginx-masked ] || echo masked=yes
! grep -qs . /proc/net/if_inet6 || echo ipv6=yes
for whole in @{CODE}/*/whole; do
    [ ! -e "$whole" ] || echo "whole=$(basename "${whole%/whole}")"
done
@{STORE_COMMAND} audit

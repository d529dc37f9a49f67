for unit in @{KEEPER_UNIT} @{ROOM_UNIT} @{RELAY_UNIT} @{GATEWAY_UNIT}; do
    systemctl is-active --quiet $unit || echo "stopped=$unit"
done
cat @{PROVEN} 2> /dev/null || true
echo "code=$(readlink @{CODE}/current)"
echo "state=$(cat @{STATE} 2> /dev/null)"
echo "terms=$(sha256sum @{TERMS} 2> /dev/null | head -c 16)"
echo "clock=$(date +%s)"

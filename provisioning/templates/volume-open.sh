# Runs the script on standard input now, and has it run at each boot.
cat > @{ROOT}/mount-volume
bash @{ROOT}/mount-volume
printf '%s\n' @{unit} > /etc/systemd/system/@{VOLUME_UNIT}
mkdir -p "$(dirname @{VOLUME_UNIT_LINK})"
ln -sf ../@{VOLUME_UNIT} @{VOLUME_UNIT_LINK}

key=/etc/ssh/ssh_host_ed25519_key
umask 077
rm -f "$key.new"
cat > "$key.new"
# This fails on a key that arrived cut short.
ssh-keygen -y -f "$key.new" > "$key.new.pub"
chmod 644 "$key.new.pub"
sync "$key.new" "$key.new.pub"
# sshd can do without the public half, but not with one that does not match.
rm -f "$key.pub"
mv -f "$key.new" "$key"
mv -f "$key.new.pub" "$key.pub"
# All of the disk: cloud-init's note that it has written its key must outlive a power cut too.
sync --file-system /etc/ssh
systemctl try-reload-or-restart ssh.service

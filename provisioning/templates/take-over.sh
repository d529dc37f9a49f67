# Notes this deployment, and the sshd that serves it: that ends when the connection does.
exec 9> @{RUN}/lock
flock 9
pid=$$
until [[ $pid -le 1 || $(< "/proc/$pid/comm") == sshd* ]]; do
    pid=$(awk '$1 == "PPid:" { print $2 }' "/proc/$pid/status")
done
echo @{token} "$((pid > 1 ? pid : 1))" > @{DEPLOYER_FILE}

# Joins standard input and output to a port on loopback.
exec 3<> /dev/tcp/127.0.0.1/@{port}
cat <&3 &
cat <&0 >&3 &
wait -n
kill $(jobs -p) 2> /dev/null

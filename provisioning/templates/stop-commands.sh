# Ends the commands that bear the mark on standard input. `timeout` passes the signal on to all that
# they have started, and their traps clear up.
mark=$(cat)
touch "@{RUN}/$mark"
for file in $(grep -lsF -f <(echo "$mark") /proc/[0-9]*/cmdline); do
    process=${file%/cmdline}
    if grep -qsx timeout "$process/comm"; then kill "${process#/proc/}" 2> /dev/null || true; fi
done

# The waiting room, which is not root, runs this code too.
cd @{CODE}/@{version}
chmod -R a+rX .
printf '#!/bin/sh\nexec %s/bin/python "$@"\n' @{CODE}/@{environment} > python
chmod 755 python
echo @{environment} > environment
# This also leaves them compiled.
./python -E -s -c 'from provisioning.front_door import keeping, serving, waiting_room, waking'
sync --file-system .
touch whole

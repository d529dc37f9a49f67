# Noted first, so that `destroy` finds it even if this command is cut short.
grep -qsxF @{image} @{ROOT}/pulled || echo @{image} >> @{ROOT}/pulled
docker pull --quiet @{image}

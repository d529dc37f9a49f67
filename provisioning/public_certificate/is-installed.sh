cd @{FOLDER}
cmp -s keeper/requirements.txt venv/requirements.txt && venv/bin/python -I -c 'import certbot'

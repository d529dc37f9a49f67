cd @{FOLDER}
python3 -m venv --clear venv
venv/bin/pip install --quiet --disable-pip-version-check --no-cache-dir --no-compile --no-deps \
    --only-binary :all: --requirement keeper/requirements.txt
cp keeper/requirements.txt venv/

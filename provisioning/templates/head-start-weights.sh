. /srv/env
mkdir -p "$TMPDIR"
# Not pip's own status, which could pass for the Hub's refusal.
python3 -m pip install --quiet --only-binary :all: --no-compile --target /mnt/client \
    'huggingface-hub>=0.30' || exit 1
export HF_HOME=/mnt/huggingface HF_HUB_DISABLE_PROGRESS_BARS=1 HF_HUB_DISABLE_SHARED_BLOBS=1
PYTHONPATH=/mnt/client exec python3 -S /srv/fetch.py

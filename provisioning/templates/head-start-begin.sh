# Unpacks pip from standard input. What an interrupted deployment has downloaded stays.
systemctl stop '@{HEAD_START_UNIT}-*' 2> /dev/null || true
mkdir -p -m 700 @{HEAD_START}
cd @{HEAD_START}
rm -rf shared/pip shared/client
mkdir -p shared/pip shared/wheels shared/huggingface
tar --extract --gzip --no-same-owner --directory shared/pip
# For a user whose number changes. The folder above keeps all others out.
chmod -R a+rwX shared

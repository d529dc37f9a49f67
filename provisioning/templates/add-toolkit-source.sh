keyring=/usr/share/keyrings/nvidia-container-toolkit-keyring.asc
key=$(curl --fail --silent --show-error --location --retry 3 --max-time 60 @{repository}/gpgkey)
[[ $key == *"BEGIN PGP PUBLIC KEY BLOCK"* ]] || { echo "That is no PGP key."; exit 1; }
echo "$key" > "$keyring"
printf '# Added by tritonup.\ndeb [signed-by=%s] %s/stable/deb/$(ARCH) /\n' "$keyring" @{repository} \
    > /etc/apt/sources.list.d/nvidia-container-toolkit.list

#cloud-config
# Any process on the host can read this back, so the first login replaces the key.
ssh_deletekeys: true
ssh_genkeytypes: [ed25519]
ssh_keys:
  ed25519_private: @{private}
  ed25519_public: @{public}
ssh_pwauth: false

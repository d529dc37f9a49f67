# Runs in an image's build before pip, which may need these packages to compile.
{
    apt-get update --quiet &&
        DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends @{packages} &&
        rm -rf /var/lib/apt/lists/*
} < /dev/null >&2 || exit 100

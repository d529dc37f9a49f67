export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
packages=(@{packages})
system=$(. /etc/os-release && echo "$ID-${VERSION_ID:-}")
case @{cache} in
    fill)
        mkdir -p @{DEBS}/"$system"-@{name}/partial
        packages+=(-o APT::Keep-Downloaded-Packages=true -o Dir::Cache::archives=@{DEBS}/"$system"-@{name})
        ;;
    use) # With no sources, apt can download nothing and has no lists to read.
        packages=(@{KEPT}/debs/"$system"-@{name}/*.deb -o Dpkg::Options::=--force-unsafe-io
            --option=Dir::Etc::{sourcelist,sourceparts}=/dev/null --option=Dir::Cache::{,src}pkgcache=)
        ;;
esac
install=(apt-get install -q -y --no-upgrade --no-remove -o Acquire::Retries=3
    -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-confold "${packages[@]}")
plan=$("${install[@]}" --simulate) || { echo "$plan"; exit 100; }
for driver in @{protected}; do
    if grep -F "Inst ${driver%%:*} " <<< "$plan"; then
        echo "This would upgrade the loaded NVIDIA driver. Run 'apt-get upgrade' and reboot first."
        exit 1
    fi
done
"${install[@]}"

#!/usr/bin/env bash
# Makes a Debian base image with Python 3.11 and no CANN, for hosts that cannot pull one. Needs root and debootstrap.
# Usage: images/make-cpu-base.sh [TAG [MIRROR]]
set -euo pipefail

tag=${1:-npumatrix-cpu-base:bookworm}
if docker image inspect "$tag" >/dev/null 2>&1; then
    echo "$tag exists"
    exit
fi

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=python3,ca-certificates bookworm "$root" ${2:+"$2"} >/dev/null
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,locale,man}
tar -C "$root" -c . | docker import --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' - "$tag"

#!/bin/sh
# Makes the Debian root file system that the image tests use, unless it is
# there. Run it as root. It needs debootstrap, and takes the release and the
# mirror from the host's apt.
set -eu
out=${1:-${SANDBOX_TEST_DEBIAN:-/var/cache/sandbox-test/debian.tar.gz}}
[ -s "$out" ] && exit

# shellcheck disable=SC2016 # the names are apt's
source=$(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' 'Origin: Debian' 'Label: Debian' 'Component: main' | grep -v '^[a-z]*-' | head -n 1)
release=${source%% *}
work=$(mktemp -d /var/tmp/debian.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT

# debootstrap mounts /proc, so it gets a mount namespace of its own.
# shellcheck disable=SC2086 # an empty mirror must vanish
unshare --mount debootstrap --variant=minbase "${release:-stable}" "$work/root" ${source#* }
rm -f "$work"/root/var/cache/apt/archives/*.deb "$work"/root/var/lib/apt/lists/*_* "$work/root/etc/apt/sources.list"
mkdir -p "$(dirname "$out")"
tar --numeric-owner -C "$work/root" -czf "$out.new" .
mv "$out.new" "$out"

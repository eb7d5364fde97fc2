#!/bin/sh
# Makes what the image tests use, unless it is there: a Debian root file system,
# and beside it a directory "mirror" with the packages that the tasks install.
# Run it as root. It needs debootstrap, and takes the release and the packages
# from the host's apt.
set -eu
out=${1:-${SANDBOX_TEST_DEBIAN:-/var/cache/sandbox-test/debian.tar.gz}}
mirror=$(dirname "$out")/mirror
packages="iputils-ping libcap2-bin openssh-server postgresql sudo"

mkdir -p "$(dirname "$out")"
work=$(mktemp -d "$(dirname "$out")/new.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT

make_root() {
	# shellcheck disable=SC2016 # the names are apt's
	source=$(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' 'Origin: Debian' 'Label: Debian' 'Component: main' | grep -v '^[a-z]*-' | head -n 1)
	release=${source%% *}
	# debootstrap mounts /proc, so it gets a mount namespace of its own.
	# shellcheck disable=SC2086 # an empty mirror must vanish
	unshare --mount debootstrap --variant=minbase "${release:-stable}" "$work/root" ${source#* }
	rm -f "$work"/root/var/cache/apt/archives/*.deb "$work"/root/var/lib/apt/lists/*_* "$work/root/etc/apt/sources.list"
	tar --numeric-owner -C "$work/root" -czf "$work/root.tar.gz" .
	mv "$work/root.tar.gz" "$out"
}

# apt reads the root's list of installed packages, so it fetches just what the root lacks.
make_mirror() {
	tar -xzOf "$out" ./var/lib/dpkg/status >"$work/status"
	mkdir -p "$work/mirror/partial"
	# shellcheck disable=SC2086 # a list of words
	apt-get install -y -qq --download-only --no-install-recommends -o APT::Sandbox::User=root \
		-o Dir::State::status="$work/status" -o Dir::State::extended_states="$work/states" \
		-o Dir::Cache="$work" -o Dir::Cache::archives="$work/mirror" $packages
	rm -r "$work/mirror/partial" "$work/mirror/lock"
	for deb in "$work"/mirror/*.deb; do
		# apt's own names have a % in place of an epoch's colon, which a URL would have to escape.
		name=$(dpkg-deb --field "$deb" Package).deb
		dpkg-deb --field "$deb"
		printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -d ' ' -f 1)"
		mv "$deb" "$work/mirror/$name"
	done >"$work/Packages"
	mv "$work/Packages" "$work/mirror"
	mv "$work/mirror" "$mirror"
}

[ -s "$out" ] || make_root
[ -d "$mirror" ] || make_mirror

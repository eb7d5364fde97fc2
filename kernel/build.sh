#!/bin/sh
# Builds the minimal guest kernel from Debian's linux-source-6.12.
#
#   apt-get install linux-source-6.12 build-essential flex bison bc libelf-dev
#   kernel/build.sh OUTPUT [SOURCE.tar.xz]
#
# OUTPUT is the vmlinux to give to `sandbox vm build --kernel`. JOBS sets the
# number of compilers, and BUILD_DIR keeps the tree for another run.
set -eu

output=${1:?usage: kernel/build.sh OUTPUT [SOURCE.tar.xz]}
source=${2:-/usr/src/linux-source-6.12.tar.xz}
config=$(cd "$(dirname "$0")" && pwd)/$(uname -m).config

fail() {
	echo "kernel/build.sh: $*" >&2
	exit 1
}
[ -f "$config" ] || fail "there is no configuration for $(uname -m)"
[ -f "$source" ] || fail "$source is missing: install linux-source-6.12"

if [ -n "${BUILD_DIR:-}" ]; then
	tree=$BUILD_DIR
	mkdir -p "$tree"
else
	tree=$(mktemp -d)
	trap 'rm -rf "$tree"' EXIT
fi
[ -f "$tree/Makefile" ] || tar -xf "$source" -C "$tree" --strip-components=1

make -s -C "$tree" tinyconfig >/dev/null
cat "$config" >>"$tree/.config"
# Kconfig warns about each line that overrides tinyconfig, so its warnings are
# hidden. It silently drops a setting whose dependencies are not met, so the
# result is checked.
make -s -C "$tree" olddefconfig 2>/dev/null
dropped=$(grep '^CONFIG_' "$config" | grep -vxFf "$tree/.config" || true)
[ -z "$dropped" ] || fail "these settings did not take effect: $dropped"

make -C "$tree" -j"${JOBS:-$(nproc)}" vmlinux
mkdir -p "$(dirname "$output")"
objcopy --strip-all "$tree/vmlinux" "$output"
echo "built $output"

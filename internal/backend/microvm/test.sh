#!/bin/sh
# Runs the tests that boot real microVMs: on this host if it can run a guest,
# and otherwise in the lab.
#
#   internal/backend/microvm/test.sh [bench]
#
# It needs firecracker and jailer on PATH, and Debian's busybox-static, bash,
# curl and strace for the guest's root, and the git history for the released
# guest. KERNEL names a guest kernel in place of Debian's 6.12, RUN picks tests,
# and ROUNDS is the benchmark's length. LAB=1 goes to the lab without trying the
# host, which can take 30 seconds.
set -eu
cd "$(dirname "$0")/../../.."

for program in firecracker jailer busybox bash curl strace; do
	command -v "$program" >/dev/null || {
		echo "internal/backend/microvm/test.sh: $program is not on PATH" >&2
		exit 2
	}
done
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
dir=$work/vm
root=$dir/root

if [ -z "${KERNEL:-}" ]; then
	package=$(apt-cache depends linux-image-6.12-cloud-amd64 | sed -n 's/.*Depends: //p')
	(cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package" && dpkg-deb -x ./*.deb kernel)
	KERNEL=$(echo "$work"/kernel/boot/vmlinuz-*)
fi

mkdir -p "$root/bin" "$root/etc" "$root/root"
echo root:x:0:0::/root:/bin/sh >"$root/etc/passwd"
for program in busybox bash curl strace; do
	cp "$(command -v "$program")" "$root/bin/"
	for library in $(ldd "$root/bin/$program" 2>/dev/null | grep -o '/[^ ]*'); do
		cp --parents "$library" "$root"
	done
done
for applet in $(busybox --list); do
	[ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
done

export CGO_ENABLED=0
go build -o "$root/bin/" ./internal/backend/microvm/testdata/probe
go build -o "$work/" ./cmd/sandbox ./cmd/sandbox-guest
"$work/sandbox" vm build --image "$root" --kernel "$KERNEL" "$dir/bundle"

# The same bundle as the released version builds it, with that version's guest.
release=3a2d231
git archive -o "$work/release.tar" $release || {
	echo "internal/backend/microvm/test.sh: the history lacks commit $release; run git fetch --unshallow" >&2
	exit 2
}
mkdir "$work/release"
tar -xf "$work/release.tar" -C "$work/release"
go build -C "$work/release" -buildvcs=false -o bin/ ./cmd/sandbox ./cmd/sandbox-guest
"$work/release/bin/sandbox" vm build --guest "$work/release/bin/sandbox-guest" --image "$root" --kernel "$KERNEL" "$dir/released"
internal/backend/microvm/testdata/later/build.sh host "$dir/later-host"

run=${RUN:-^TestMicroVM}
bench=
packages="./internal/test/e2e ./internal/backend/microvm ./cmd/sandbox ./examples/threerings"
if [ "${1:-}" = bench ]; then
	run='^$' bench=BenchmarkMicroVM packages=./internal/test/e2e
fi

echo "LAB is set" >"$work/why"
if [ -z "${LAB:-}" ] && XDG_CACHE_HOME=$work/cache "$work/sandbox" run --vm "$dir/bundle" --no-workspace -- true 2>"$work/why"; then
	echo "=== VM    on this host's KVM"
	# shellcheck disable=SC2086 # packages is a list
	SANDBOX_TEST_VM=$dir SANDBOX_TEST_MAY_LACK=none go test -v -p 1 -count 1 -timeout 60m -run "$run" -bench "$bench" -benchtime "${ROUNDS:-50}x" $packages
else
	echo "=== VM    in the lab, because: $(head -n 1 "$work/why")"
	# shellcheck disable=SC2086
	go run ./internal/tools/lab -kvm -mem 4096 -timeout 60m -file "$dir:/srv/vm" -env SANDBOX_TEST_VM=/srv/vm \
		-run "$run" -arg "-test.bench=$bench" -arg "-test.benchtime=${ROUNDS:-7}x" $packages
fi

#!/bin/sh
# Builds a program in this directory as the module's next protocol version would
# be: with a field that today's guest lacks in the spec, and one in its grants.
#
#   build.sh client|host OUTPUT
set -eu
cd "$(dirname "$0")/../../../../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

version=internal/backend/microvm/proto/version.go
spec=internal/spec/spec.go
next=$(($(sed -n 's/^const Version = //p' $version) + 1))
tags="cbor:\",omitempty,omitzero\" since:\"$next\" setting"

sed "s/^const Version = .*/const Version = $next/" $version >"$work/version.go"
sed -e "/^type Spec struct {/a Later []string \`$tags:\"WithLater\"\`" \
	-e "/^type Grant struct {/a Later bool \`$tags:\"WithLaterGrant\"\`" $spec >"$work/spec.go"
printf '{"Replace": {"%s": "%s", "%s": "%s"}}' $version "$work/version.go" $spec "$work/spec.go" >"$work/overlay.json"
go build -buildvcs=false -overlay "$work/overlay.json" -o "$2" "./internal/backend/microvm/testdata/later/$1"

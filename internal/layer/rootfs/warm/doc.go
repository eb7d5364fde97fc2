// Package warm keeps what commands add to toolchain caches from one run of the sandbox command to
// the next. Each workspace has a directory of its own, which the host's tools never read:
//
//	BASE/v1/HASH/own          caches that commands write to directly
//	BASE/v1/HASH/own-UID      the same, for a root caller's commands under unused ids
//	BASE/v1/HASH/upper-UID    the upper layers over the host's caches
//
// Everything in those is untrusted. Losing it only makes a cache cold, so no failure here stops a
// command.
package warm

// Package release holds the tests that keep faith with the released version,
// commit 3a2d231: what it stored still opens, and what a program asked of it
// still works. They allow additions, and fail on a removal or a new meaning.
//
// Everything in testdata was written by that commit and is never regenerated:
//
//	api.txt         its Go API
//	policy.toml     a policy file with every key
//	by-root.tar.gz  an image store and a saved image, as root wrote them
//	by-user.tar.gz  the same, by a user without subordinate ids
//	bundle.tar.gz   a VM bundle, beside the stand-ins for a kernel, its modules
//	                and a guest program from which it was built
//	changes.stream  what its guest program sends for Session.Changes
//	help/           each subcommand's flags
//	json/           each --json output, and the MCP server's tools
//
// The bundle cannot boot. internal/backend/microvm/test.sh boots the released guest program,
// and package proto pins the protocol that it speaks.
package release

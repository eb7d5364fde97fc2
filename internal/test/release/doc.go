// Package release tests compatibility with the released version, commit 3a2d231.
// The data that it stored must still open, and its flags, JSON keys and MCP tools
// must still work. The tests allow additions, and fail on a removal or a change
// of meaning.
//
// Everything in testdata was written by that commit and is never regenerated:
//
//	api.txt         its Go API
//	policy.toml     a policy file with every key
//	by-root.tar.gz  an image store and a saved image, as root wrote them
//	by-user.tar.gz  the same, by a user without subordinate ids
//	bundle.tar.gz   a VM bundle, with the dummy kernel, modules
//	                and guest program from which it was built
//	changes.stream  what its guest program sends for Session.Changes
//	help/           each subcommand's flags
//	json/           each --json output, and the MCP server's tools
//
// The bundle cannot boot. internal/backend/microvm/test.sh boots the released
// guest program, and package proto pins the protocol that it speaks.
package release

// Package flock takes advisory locks on files and directories, with flock(2).
//
// The kernel drops such a lock when its holder dies. Besides keeping two
// processes apart, a lock can therefore mark a directory as in use: one that can
// be locked was left behind by a dead process.
//
// A blocked flock call cannot be cancelled, so the functions that wait poll.
package flock

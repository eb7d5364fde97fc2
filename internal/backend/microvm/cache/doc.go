// Package cache keeps folders of files that are slow to make, such as
// snapshots, for all of a user's processes.
//
// An entry is named by a digest of all that it depends on, and appears by one
// rename. Its files are too large to hash at each use, so it records what the
// kernel knows of them, and counts as stale once that differs. Removing an entry
// does no harm to a VM that has its files open.
package cache

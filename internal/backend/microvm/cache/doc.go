// Package cache stores files that are slow to build, such as VM snapshots, and shares
// them between a user's processes.
//
// An entry is a directory, named by a digest of everything that it depends on and
// published by one rename. Its files are too large to hash at each use. The entry
// therefore records their inode numbers, sizes and timestamps, and is rebuilt if those
// change. Removing an entry does not harm a VM that has its files open.
package cache

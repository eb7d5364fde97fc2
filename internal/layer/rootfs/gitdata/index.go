// Package gitdata reads and writes git's index and objects without running git.
//
// A command may have written any of these files. Every size and every chain of deltas is
// therefore bounded, and an object is accepted only if it has the requested hash.
// General-purpose git libraries are not used because they trust the sizes that a
// repository states.
package gitdata

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"slices"
)

// Format is a repository's hash function, as the length of its ids.
type Format int

// The formats that git has.
const (
	SHA1   Format = sha1.Size
	SHA256 Format = sha256.Size
)

func (f Format) newHash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// The layout of an index: https://git-scm.com/docs/gitformat-index
const (
	indexHeader = 12
	modeOffset  = 24
	idOffset    = 40

	flagAssumeUnchanged = 0x8000
	flagExtended        = 0x4000
	flagStage           = 0x3000
	flagNameLength      = 0x0fff

	extendedSkipWorktree = 0x4000
	extendedIntentToAdd  = 0x2000

	maxName = 4096 // the kernel's limit on a path
	// maxNames bounds the total length of all names. Version 4 compresses shared
	// prefixes, so a small index can expand to gigabytes of names.
	maxNames = 256 << 20
)

// Entry is one file of an index.
type Entry struct {
	Mode uint32
	ID   []byte
	// Unchecked says that git does not compare the entry with the working tree, because
	// it is marked assume-unchanged or skip-worktree.
	Unchecked bool
	// Pending says that ID is not the file's content: the file has a merge
	// conflict, or was only announced with git add -N.
	Pending bool
	// Shared says that the entry is stored in the shared part of a split index.
	Shared bool

	flagsAt         int
	stat            []byte // the fields before ID
	flags, extended uint16
}

// IsFile reports whether the entry is a regular file.
func (e Entry) IsFile() bool { return e.Mode&0o170000 == 0o100000 }

// IsSubmodule reports whether the entry is another repository's commit.
func (e Entry) IsSubmodule() bool { return e.Mode&0o170000 == 0o160000 }

// ReadIndex visits the entries of an index of version 2, 3 or 4. A name is valid
// only during its visit. It returns false for anything else, and for a split index.
func ReadIndex(index []byte, format Format, visit func(name []byte, e Entry)) bool {
	return ReadWholeIndex(index, format, func(string) []byte { return nil }, visit)
}

// scanIndex visits the entries of one file, and returns what follows them.
func scanIndex(index []byte, format Format, visit func(name []byte, e Entry)) (rest []byte, ok bool) {
	if len(index) < indexHeader || string(index[:4]) != "DIRC" {
		return nil, false
	}
	version, count := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	if version < 2 || version > 4 {
		return nil, false
	}
	flagsOffset := idOffset + int(format)
	var name []byte
	names := Budget(maxNames)
	rest = index[indexHeader:]
	for range count {
		at := flagsOffset + 2
		if len(rest) < at+2 {
			return nil, false
		}
		var extended uint16
		flags := binary.BigEndian.Uint16(rest[flagsOffset:])
		if flags&flagExtended != 0 {
			extended = binary.BigEndian.Uint16(rest[at:])
			at += 2
		}
		keep := 0
		if version == 4 { // a name is the one before, less a count of bytes, plus a suffix
			drop, length := offsetVarint(rest[at:])
			if length == 0 || drop > int64(len(name)) {
				return nil, false
			}
			keep, at = len(name)-int(drop), at+length
		}
		end := bytes.IndexByte(rest[at:], 0)
		if end < 0 || keep+end > maxName {
			return nil, false
		}
		if !names.Spend(int64(keep + end)) {
			return nil, false
		}
		name = append(name[:keep], rest[at:at+end]...)
		at += end + 1
		if version != 4 {
			at = (at + 7) &^ 7
		}
		if at > len(rest) || min(len(name), flagNameLength) != int(flags&flagNameLength) {
			return nil, false
		}
		visit(name, Entry{
			Mode:      binary.BigEndian.Uint32(rest[modeOffset:]),
			ID:        rest[idOffset:flagsOffset],
			Unchecked: flags&flagAssumeUnchanged != 0 || extended&extendedSkipWorktree != 0,
			Pending:   flags&flagStage != 0 || extended&extendedIntentToAdd != 0,
			flagsAt:   len(index) - len(rest) + flagsOffset,
			stat:      rest[:idOffset], flags: flags, extended: extended,
		})
		rest = rest[at:]
	}
	return rest, true
}

// AssumeUnchanged returns a copy of index with the assume-unchanged flag set on the
// given entries. They must come from that index, and none may be Shared.
func AssumeUnchanged(index []byte, format Format, entries []Entry) []byte {
	marked := slices.Clone(index)
	for _, e := range entries {
		marked[e.flagsAt] |= flagAssumeUnchanged >> 8
	}
	body := marked[:max(0, len(marked)-int(format))]
	checksum := format.newHash()
	checksum.Write(body)
	return checksum.Sum(body)
}

// offsetVarint decodes the number format that indexes and packs share. It returns
// how many bytes that took, or 0 if the number is cut short or too large.
func offsetVarint(data []byte) (value int64, length int) {
	const maxLength = 8
	value = -1
	for i, c := range data[:min(len(data), maxLength)] {
		value = (value+1)<<7 | int64(c&0x7f)
		if c&0x80 == 0 {
			return value, i + 1
		}
	}
	return 0, 0
}

package gitdata

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
)

// Staged is what an entry of an index says about a file, apart from what git only caches.
type Staged struct {
	Path        string
	Stage       uint16 // 1 to 3 in a merge conflict
	Mode        uint32
	ID          ID
	IntentToAdd bool
}

// IndexEntry is an entry of an index, in a form that can be written again.
type IndexEntry struct {
	Staged
	AssumeUnchanged, SkipWorktree bool
	// Stat is the file's status when git last read it. If it is zero, git reads the file.
	Stat [idOffset]byte
}

// Modified is the file's modification time in Stat, in Unix seconds.
func (e *IndexEntry) Modified() int64 { return int64(binary.BigEndian.Uint32(e.Stat[8:])) }

// IndexEntries is like ReadWholeIndex, and returns the entries in git's order.
func IndexEntries(index []byte, format Format, readBeside func(name string) []byte) (entries []IndexEntry, ok bool) {
	ok = ReadWholeIndex(index, format, readBeside, func(name []byte, e Entry) {
		entries = append(entries, IndexEntry{
			Staged{string(name), e.flags & flagStage >> 12, e.Mode, ID(e.ID), e.extended&extendedIntentToAdd != 0},
			e.flags&flagAssumeUnchanged != 0, e.extended&extendedSkipWorktree != 0, [idOffset]byte(e.stat),
		})
	})
	slices.SortFunc(entries, func(a, b IndexEntry) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(a.Stage, b.Stage))
	})
	return entries, ok
}

// WriteIndex returns an index without extensions. The entries must be in git's order.
func WriteIndex(entries []IndexEntry, format Format) []byte {
	index := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x02"), uint32(len(entries)))
	for _, e := range entries {
		start := len(index)
		flags := uint16(min(len(e.Path), flagNameLength)) | e.Stage<<12 | flagIf(e.AssumeUnchanged, flagAssumeUnchanged)
		extended := flagIf(e.SkipWorktree, extendedSkipWorktree) | flagIf(e.IntentToAdd, extendedIntentToAdd)
		binary.BigEndian.PutUint32(e.Stat[modeOffset:], e.Mode)
		index = append(append(index, e.Stat[:]...), e.ID...)
		index = binary.BigEndian.AppendUint16(index, flags|flagIf(extended != 0, flagExtended))
		if extended != 0 {
			index[7] = 3 // the version that has these flags
			index = binary.BigEndian.AppendUint16(index, extended)
		}
		index = append(index, e.Path...)
		index = append(index, make([]byte, 8-(len(index)-start)%8)...)
	}
	checksum := format.newHash()
	checksum.Write(index)
	return checksum.Sum(index)
}

func flagIf(set bool, flag uint16) uint16 {
	if set {
		return flag
	}
	return 0
}

package changes

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"

	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// dropVacant removes the entries of directories that the host has removed or replaced, and
// in which the session has changed nothing. compare adds them, because a change beneath one
// needs it to be made again.
func (s *Set) dropVacant() {
	kept := len(s.entries)
	for _, e := range slices.Backward(s.entries) {
		holdsChange := kept < len(s.entries) && pathname.Within(s.entries[kept].path, e.path)
		if !e.new.isDir() || e.new.mode != e.base.mode || e.old.isDir() || holdsChange {
			kept--
			s.entries[kept] = e
		}
	}
	s.entries = s.entries[kept:]
}

// holdBases fetches what both sides of each conflict began with, for a merge.
func (s *Set) holdBases(ctx context.Context) (err error) {
	wanted, held := map[owner.Hash]bool{}, map[owner.Hash]version{}
	for _, e := range s.entries {
		if e.stale && e.base.mode&typeMask == typeFile {
			wanted[e.base.hash] = true
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	s.source.Ledger.baseline().Contents(wanted, s.source.Shields, func(hash owner.Hash, content []byte) {
		if err == nil {
			held[hash], err = s.content.add(ctx, typeFile, bytes.NewReader(content), int64(len(content)))
		}
	})
	for i := range s.entries {
		e := &s.entries[i]
		if v, ok := held[e.base.hash]; ok && e.stale && e.base.mode&typeMask == typeFile && v.size == e.base.size {
			v.mode = e.base.mode
			e.base = v
		}
	}
	return err
}

// forget drops the content that was added since mark.
func (s *Set) forget(mark int64) error {
	if mark == s.content.size {
		return nil
	}
	return s.content.rewind(mark)
}

// holdOld is the sink for the host's files. A patch needs the old content of a text file,
// but only git's id of a larger file. For a sparse file that id is slow to compute, so
// its data is stored instead, in case a patch is asked for.
func (s *Set) holdOld(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	if f, ok := r.(*os.File); ok && size > maxText {
		info, err := f.Stat()
		if err != nil {
			return version{}, err
		}
		if !mostlyHoles(size, owner.Allocated(info)) {
			return measureForGit(ctx, mode, r, size)
		}
	}
	return s.content.add(ctx, mode, r, size)
}

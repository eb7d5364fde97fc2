package changes

import (
	"bytes"
	"context"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/diff3"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// mergedPaths remembers which of a Set's files Apply has merged, and into which directory.
// The host's file has the commands' edits from then on, so merging again could only undo
// something that the host did later.
type mergedPaths struct{ paths sync.Map }

type mergedPath struct {
	dir  fileID
	name string
}

func (m *mergedPaths) add(dir fileID, name string) { m.paths.Store(mergedPath{dir, name}, true) }

func (m *mergedPaths) has(dir fileID, name string) bool {
	_, ok := m.paths.Load(mergedPath{dir, name})
	return ok
}

func (v identity) isFile() bool { return v.mode&typeMask == typeFile }

// mergeBase returns what the host and the commands both began with, if the entry is an
// edit of a regular file and that is known.
func (e *entry) mergeBase() (base version, ok bool) {
	base = e.old
	if e.stale {
		base = e.base
	}
	return base, base.isFile() && e.new.isFile() && base.hash != owner.Hash{}
}

// merge returns the regular file that has both sides' changes to base, in mode and in
// content. ok is false if they conflict.
func (s *spool) merge(ctx context.Context, base, host, ours version) (merged version, ok bool, err error) {
	mode := ours.mode
	if mode == base.mode {
		mode = host.mode
	} else if host.mode != base.mode && host.mode != mode {
		return merged, false, nil
	}
	switch {
	case host.sameContent(base.identity) || host.sameContent(ours.identity):
		merged, ok = ours, true
	case ours.sameContent(base.identity):
		merged, ok = host, host.held
	default:
		merged, ok, err = s.mergeLines(ctx, base, host, ours)
	}
	merged.mode = mode
	return merged, ok, err
}

// mergeLines has the same limits as a text patch.
func (s *spool) mergeLines(ctx context.Context, base, host, ours version) (merged version, ok bool, err error) {
	var texts [3][]byte
	for i, v := range []version{base, host, ours} {
		if !v.held || v.size > maxText {
			return merged, false, nil
		}
		if texts[i], err = s.read(v); err != nil || !isText(texts[i]) {
			return merged, false, err
		}
	}
	text, ok := diff3.Merge(texts[0], texts[1], texts[2])
	if !ok {
		return merged, false, nil
	}
	merged, err = s.add(ctx, ours.mode, bytes.NewReader(text), int64(len(text)))
	return merged, err == nil, err
}

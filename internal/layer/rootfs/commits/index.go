package commits

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

// index holds the entries of each path. There are several during a merge conflict.
type index map[string][]gitdata.IndexEntry

func sameStaged(a, b []gitdata.IndexEntry) bool {
	return slices.EqualFunc(a, b, func(a, b gitdata.IndexEntry) bool { return a.Staged == b.Staged })
}

func (m *merger) parseIndex(data []byte) (index, bool) {
	if data == nil {
		return index{}, true
	}
	entries, ok := gitdata.IndexEntries(data, m.format, func(name string) []byte {
		shared, _ := readAll(name, m.Files[m.own(name)].New, maxList)
		if shared == nil {
			shared, _ = m.read(m.own(name), maxList)
		}
		return shared
	})
	byPath := make(index, len(entries))
	for _, e := range entries {
		byPath[e.Path] = append(byPath[e.Path], e)
	}
	return byPath, ok
}

func (m *merger) indexIn(content *io.SectionReader) (index, error) {
	data, err := readAll(m.own("index"), content, maxList)
	if err != nil {
		return nil, err
	}
	entries, ok := m.parseIndex(data)
	if !ok {
		return nil, refuse(m.own("index"), errors.New("it is damaged"))
	}
	return entries, nil
}

func (m *merger) hostIndex() (index, error) {
	data, err := m.read(m.own("index"), maxList)
	if err != nil {
		return nil, err
	}
	entries, ok := m.parseIndex(data)
	if !ok {
		return nil, errors.New("the host's index is damaged")
	}
	return entries, nil
}

// indexes are the three versions of the index. base is nil if it is unknown.
type indexes struct{ ours, base, host index }

// changedIndex returns nil unless commands staged something. Git also rewrites the index
// merely to cache the status of files, on both sides, and that does not count.
func (m *merger) changedIndex() (_ *indexes, err error) {
	f, changed := m.Files[m.own("index")]
	if !changed {
		return nil, nil
	}
	var x indexes
	if x.ours, err = m.indexIn(f.New); err != nil {
		return nil, err
	}
	if x.host, err = m.hostIndex(); err != nil || maps.EqualFunc(x.ours, x.host, sameStaged) {
		return nil, err
	}
	if !f.Unknown {
		if x.base, err = m.indexIn(f.Base); err != nil || maps.EqualFunc(x.ours, x.base, sameStaged) {
			return nil, err
		}
		return &x, nil
	}
	// The host's last commit can stand in for the base, unless the host made it meanwhile.
	// The commands' index would then undo that commit, so the host keeps its own.
	before, errBefore := resolve(m.own("HEAD"), m.hostRef)
	after, _ := resolve(m.own("HEAD"), m.final) // planRefs reports a bad HEAD
	if errBefore != nil || before == after && m.hostWrote(m.own("logs/HEAD"), f) {
		return nil, errBefore
	}
	return &x, nil
}

// planIndex merges the index path by path. It writes no extension, since those are caches
// that git would trust: a forged one makes the host's next commit hold other content.
func (m *merger) planIndex(h *history, plan Plan) error {
	name := m.own("index")
	x, err := m.changedIndex()
	if x == nil {
		return err
	}
	if x.base == nil {
		if x.base, err = m.indexOfHead(h); err != nil {
			return fmt.Errorf("the host's HEAD: %w", err)
		}
	}
	merged := maps.Clone(x.host)
	for _, side := range []index{x.ours, x.base} {
		for file := range side {
			switch ours := x.ours[file]; {
			case sameStaged(ours, x.base[file]) || sameStaged(ours, merged[file]):
			case !sameStaged(x.host[file], x.base[file]):
				return &MovedError{[]string{name}}
			default:
				if merged[file], err = m.admitEntries(h, ours, x.host[file]); err != nil {
					return refuse(name, fmt.Errorf("%.300q: %w", file, err))
				}
			}
		}
	}
	entries, err := flatten(merged)
	if err != nil {
		return refuse(name, err)
	}
	// Git distrusts the cached status of a file that is as new as the index, which may
	// have been edited since. A newer index would hide that: see racy-git in git's sources.
	written := m.modified(name).Unix()
	for i := range entries {
		if entries[i].Modified() >= written {
			clear(entries[i].Stat[:])
		}
	}
	plan[name] = gitdata.WriteIndex(entries, m.format)
	return nil
}

// admitEntries checks the entries that commands staged for one path. It drops the cached
// status and the flags by which an edit could be hidden from git status on the host.
func (m *merger) admitEntries(h *history, ours, host []gitdata.IndexEntry) (admitted []gitdata.IndexEntry, err error) {
	for i, e := range ours {
		if i > 0 && (ours[0].Stage == 0 || ours[i-1].Stage == e.Stage) {
			return nil, errors.New("it is there twice")
		}
		if e.Mode == gitdata.ModeTree {
			return nil, errSparseIndex
		}
		for part := range strings.SplitSeq(e.Path, "/") {
			if !gitdata.SafeName(part) {
				return nil, errUnsafeName
			}
		}
		if err := h.needFile(e.Path, e.Mode, e.ID); err != nil {
			return nil, err
		}
		entry := gitdata.IndexEntry{Staged: e.Staged, SkipWorktree: m.sparse && e.SkipWorktree}
		if len(host) == 1 && e.Stage == 0 {
			entry.AssumeUnchanged = host[0].AssumeUnchanged
			entry.SkipWorktree = entry.SkipWorktree || !m.sparse && host[0].SkipWorktree
		}
		admitted = append(admitted, entry)
	}
	return admitted, nil
}

var errSparseIndex = errors.New("a sparse index is not supported; set index.sparse to false")

// flatten returns the entries in git's order.
func flatten(x index) (entries []gitdata.IndexEntry, err error) {
	merged := func(name string) bool { return len(x[name]) > 0 && x[name][0].Stage == 0 }
	for _, name := range slices.Sorted(maps.Keys(x)) {
		if strings.HasSuffix(name, "/") {
			return nil, errSparseIndex
		}
		for dir := name; merged(name) && strings.Contains(dir, "/"); {
			dir = dir[:strings.LastIndexByte(dir, '/')]
			if merged(dir) {
				return nil, fmt.Errorf("%.300q is both a file and a directory", dir)
			}
		}
		entries = append(entries, x[name]...)
	}
	return entries, nil
}

// indexOfHead returns the index that the host would have with nothing staged.
func (m *merger) indexOfHead(h *history) (index, error) {
	x := index{}
	head, err := resolve(m.own("HEAD"), m.hostRef)
	if head == "" {
		return x, err
	}
	var add func(dir string, tree gitdata.ID) error
	add = func(dir string, tree gitdata.ID) error {
		entries, _, err := h.readTree(tree)
		if err != nil {
			return err
		}
		for _, e := range entries {
			name := path.Join(dir, e.Name)
			if e.Mode != gitdata.ModeTree {
				x[name] = []gitdata.IndexEntry{{Staged: gitdata.Staged{Path: name, Mode: e.Mode, ID: e.ID}}}
			} else if err := add(name, e.ID); err != nil {
				return err
			}
		}
		return nil
	}
	tree, err := h.treeOf(head)
	if err != nil {
		return nil, err
	}
	return x, add("", tree)
}

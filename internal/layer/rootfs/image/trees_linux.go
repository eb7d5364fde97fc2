package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Names in a layer's directory, and in a tree's.
const (
	layerInfoName = "layer.json" // only in the store
	packName      = "pack"
	treesName     = "trees"

	treeInfoName = "tree.json"
	indexName    = "index"

	// mergedPrefix starts the name of a tree that shows the layers beneath its own too.
	mergedPrefix = "merged-"
)

// layerInfo describes a layer.
type layerInfo struct {
	// ID names the layer in a store. It stands for the layers beneath too, because entries
	// resolve through their symlinks.
	ID   string `json:"id,omitempty"`
	Diff string `json:"diff,omitempty"` // the digest of its tar stream, if it was pulled
	// Store, in a saved image, is the directory of a store that may still have the layer's trees.
	Store string `json:"store,omitempty"`

	Format    packFormat `json:"format,omitempty"`
	Gzip      bool       `json:"gzip,omitempty"`
	PackBytes int64      `json:"pack_bytes,omitempty"`
	PackHash  string     `json:"pack_hash,omitempty"` // an owner.Hash
	totals
	Cost totals `json:"cost,omitzero"` // against Limits
}

// treeInfo describes a tree.
type treeInfo struct {
	totals
	IndexBytes int64   `json:"index_bytes"`
	Wide       wideIDs `json:"wide,omitempty"`
	// Unstackable says that the tree lacks its whiteouts.
	Unstackable bool `json:"unstackable,omitempty"`
	// Unpacking does not wait for the disk, so a crash can lose files, and so can a careless copy.
	// A tree is checked if the boot or its directory is no longer the one that these name.
	Boot  string `json:"boot,omitempty"`
	Inode uint64 `json:"inode"`
}

// layer is a layer of an open image, or of a Builder.
type layer struct {
	layerInfo
	dir    string
	shared string // the same layer's directory in a store, if that is held
	tree   string // the directory of the tree in use, or empty
	facts  treeInfo
	draft  *draft // nil unless a Builder is making it
}

func (l *layer) source() source {
	return source{dir: filepath.Join(l.tree, treeName), index: filepath.Join(l.tree, indexName)}
}

func (l *layer) own() bool { return isOwnDir(l.dir) }

// homes returns the directories in which the caller may find or make the layer's trees.
func (l *layer) homes() (dirs []string) {
	if l.shared != "" {
		dirs = append(dirs, filepath.Join(l.shared, treesName))
	}
	if l.own() {
		dirs = append(dirs, filepath.Join(l.dir, treesName))
	}
	return dirs
}

func isOwnDir(dir string) bool {
	var st unix.Stat_t
	return unix.Lstat(dir, &st) == nil && int(st.Uid) == os.Geteuid() && isRealDir(dir)
}

// isRealDir reports whether dir is a directory with no symlink in its path. A saved
// image may lie where commands can write.
func isRealDir(dir string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

func inodeOf(dir string) uint64 {
	var st unix.Stat_t
	_ = unix.Lstat(dir, &st) // a failure only costs a check
	return st.Ino
}

// mapName names the trees whose owners on disk suit m.
func mapName(m ids.Map) string {
	sum := sha256.Sum256(fmt.Append(nil, layoutOf(m), os.Geteuid(), os.Getegid()))
	return fmt.Sprintf("%s-%x", m.Kind, sum[:8])
}

// suits reports whether the top of a root has the owner that m calls for, which it does not if
// another user has copied it.
func suits(root string, m ids.Map) bool {
	var st unix.Stat_t
	return isRealDir(root) && unix.Lstat(root, &st) == nil && (m.Kind == "" || ownerIDs{st.Uid, st.Gid} == onDisk(m, ownerIDs{}))
}

// use makes dir the layer's tree, if it is sound and suits m. Any tree suits the zero Map.
func (l *layer) use(ctx context.Context, dir string, m ids.Map) bool {
	if !suits(filepath.Join(dir, treeName), m) {
		return false
	}
	facts, err := readJSON[treeInfo](filepath.Join(dir, treeInfoName))
	if err != nil {
		return false
	}
	if inode := inodeOf(dir); inode != facts.Inode || facts.Boot != "" && facts.Boot != string(bootID()) {
		if !hasSize(filepath.Join(dir, indexName), facts.IndexBytes) || !holds(ctx, dir, facts.totals, facts.Unstackable) {
			return false
		}
		facts.Boot, facts.Inode = "", inode
		// Others may be reading the file. If it cannot be replaced, the next use checks again.
		if next := state.Orphan(dir); writeJSON(next, facts) != nil || os.Rename(next, filepath.Join(dir, treeInfoName)) != nil {
			os.Remove(next)
		}
	}
	l.tree, l.facts = dir, facts
	return true
}

func hasSize(name string, size int64) bool {
	info, err := os.Stat(name)
	return err == nil && info.Size() == size
}

// holds reports whether the root in dir has as many files and bytes as it should.
func holds(ctx context.Context, dir string, want totals, orFewerEntries bool) bool {
	var found totals
	err := walker{upper: true, visit: func(e *entry) error {
		found.Entries++
		if e.stat.Mode&unix.S_IFMT == unix.S_IFREG {
			found.Bytes += e.stat.Size
		}
		return nil
	}}.run(ctx, filepath.Join(dir, treeName), ids.For(0, 0, true))
	// A permission error does not show that the tree is damaged.
	return err == nil && (found == want || orFewerEntries && found.Bytes == want.Bytes) || errors.Is(err, fs.ErrPermission)
}

// find looks for a tree of that name.
func (l *layer) find(ctx context.Context, name string, m ids.Map) bool {
	for _, home := range l.homes() {
		if l.use(ctx, filepath.Join(home, name), m) {
			return true
		}
	}
	return false
}

// findAny looks for a tree to read from, whatever its owners.
func (l *layer) findAny(ctx context.Context) bool {
	for _, home := range l.homes() {
		entries, _ := os.ReadDir(home)
		for _, e := range entries {
			if !strings.HasPrefix(e.Name(), mergedPrefix) && l.use(ctx, filepath.Join(home, e.Name()), ids.Map{}) {
				return true
			}
		}
	}
	return false
}

// treeJob describes a tree to make.
type treeJob struct {
	homes []string // where it may be kept, the best first
	name  string
	m     ids.Map
	over  *Tree // the layers beneath it, to which it is added; nil for none
	fill  func(*Builder) error
}

// makeTree gives l a tree. Without a home that the caller may write to, the tree lasts only
// until the image is released.
func (o *opened) makeTree(ctx context.Context, l *layer, job treeJob) error {
	base := ""
	for _, home := range job.homes {
		if base == "" && os.MkdirAll(home, 0o700) == nil && isRealDir(home) && unix.Access(home, unix.W_OK) == nil {
			base = home
		}
	}
	dest := filepath.Join(base, job.name)
	if base != "" {
		held, err := flock.WaitPath(ctx, base, unix.O_DIRECTORY, flock.Exclusive)
		if err != nil {
			return err
		}
		defer held.Release()
		if l.use(ctx, dest, job.m) || ctx.Err() != nil {
			return ctx.Err() // another process made it during the wait
		}
		_ = os.Rename(dest, state.Orphan(base)) // a damaged one
		state.Sweep(base)
	}
	b, err := NewBuilder(base, unlimited())
	if err != nil {
		return err
	}
	if base == "" {
		dest, o.cleanup = filepath.Join(b.work, "tree"), append(o.cleanup, b.Close)
	} else {
		defer b.Close()
	}
	b.Tree = cmp.Or(job.over, b.Tree)
	defer func() { b.closeLayer(); b.Tree, b.layers = newTree(), nil }()
	if err := b.begin(ctx); err != nil {
		return err
	}
	made := b.top()
	made.draft.packless = true
	if err := job.fill(b); err != nil {
		return err
	}
	if err := b.end(ctx); err != nil {
		return err
	}
	if err := b.sealTree(ctx, made, job.m, dest); err != nil {
		return err
	}
	l.tree, l.facts = made.tree, made.facts
	return nil
}

// unpackMissing makes the trees that the layers lack, from their packs.
func (o *opened) unpackMissing(ctx context.Context, m ids.Map) error {
	below := newTree()
	defer below.Close()
	for i, l := range o.layers {
		if l.tree == "" {
			job := treeJob{l.homes(), mapName(m), m, below, func(b *Builder) error { return b.replay(ctx, l) }}
			if err := o.makeTree(ctx, l, job); err != nil {
				return fmt.Errorf("unpack layer %d of %d: %w", i+1, len(o.layers), err)
			}
		}
		below.sources = append(below.sources[:i], l.source())
	}
	return nil
}

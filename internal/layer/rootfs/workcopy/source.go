package workcopy

import (
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Source is a directory of the host, and what commands may not see of it. Its paths are
// relative to Dir, with slashes.
//
// What commands may not see is never read. The copy has a stand-in there: an empty
// directory, or a file with the mask's content. A stand-in is its own baseline, so it is
// not a change.
type Source struct {
	Name string // state.WorkspaceUpper or state.GitUpper
	Dir  string // with symlinks resolved
	// Masks has the content, often none, that is shown at each masked path.
	Masks map[string][]byte
	// Hidden has patterns for the paths that are masked if they exist.
	Hidden []string
	// Reader is set if the caller is root, and commands have only this account's rights.
	Reader *Account
}

// Account is a user and a group of the host.
type Account struct{ UID, GID uint32 }

// standIn is the Stamp in the baseline of a stand-in. It matches no file of the host.
var standIn = baseline.Stamp{Inode: math.MaxUint64}

// host is a Source that is open.
type host struct {
	Source
	config *Config
	tree   *nofollow.Tree
	device uint64
	// apart lists the directories in the source that are copies, or are copied by themselves.
	apart []string
}

func (c *Copy) openHost(s Source) (*host, error) {
	tree, err := nofollow.Open(s.Dir, nofollow.AsIs)
	if err != nil {
		return nil, err
	}
	top, err := tree.Lstat(".")
	if err != nil {
		tree.Close()
		return nil, err
	}
	h := &host{Source: s, config: &c.config, tree: tree, device: owner.Device(top)}
	dirs := []string{c.Dir()}
	if c.config.Store.Lasting() {
		dirs = append(dirs, filepath.Dir(c.config.Store.Scratch()))
	}
	for _, other := range c.config.Sources {
		dirs = append(dirs, other.Dir)
	}
	for _, dir := range dirs {
		if name, ok := s.relative(dir); ok && name != "." {
			h.apart = append(h.apart, name)
		}
	}
	return h, nil
}

// relative returns the path in the source of an absolute one, if it lies there.
func (s *Source) relative(name string) (string, bool) {
	rest, err := filepath.Rel(s.Dir, name)
	return filepath.ToSlash(rest), err == nil && filepath.IsLocal(rest)
}

// omits reports whether a path is the library's own, such as a state directory or the
// staging directory of an Apply. The copy has nothing there.
func (h *host) omits(name string) bool {
	base := path.Base(name)
	return state.Sweeps(base) || state.Sweeps(strings.TrimSuffix(base, path.Ext(base))) || slices.Contains(h.apart, name)
}

func (s *Source) hides(name string) bool {
	_, masked := s.Masks[name]
	return masked || slices.ContainsFunc(s.Hidden, func(pattern string) bool { return glob.Covers(pattern, name) })
}

// shows reports whether commands could read a file, or list and enter a directory. Like an
// overlay, a copy leaves out what is mounted in the workspace.
func (h *host) shows(info fs.FileInfo) bool {
	need := fs.FileMode(0o4)
	if info.IsDir() {
		need = 0o5
		if owner.Device(info) != h.device {
			return false
		}
	}
	if h.Reader == nil {
		return true
	}
	switch uid, gid := owner.Of(info); {
	case uid == h.Reader.UID:
		return true // the owner could change the mode
	case gid == h.Reader.GID:
		need <<= 3
	}
	return info.Mode()&need == need
}

// mask returns the stand-in for a path that is hidden, or that would lead git to the host.
func (h *host) mask(name string, info fs.FileInfo) (made snapshot.Made, ok bool) {
	made = snapshot.Made{Like: snapshot.Outline(info), Content: h.Masks[name]}
	if !made.Like.Exists() { // a socket, say, whose grant needs a mount point
		made.Like.Mode = baseline.TypeFile | 0o600
		_, ok = h.Masks[name]
		return made, ok
	}
	// A mask goes on what a symlink leads to.
	hidden := h.hides(name) && info.Mode().Type() != fs.ModeSymlink
	if hidden && made.Content == nil {
		return made, true
	}
	if content, changed := h.repoint(name, info, made.Content); changed {
		made.Content = content
		return made, true
	}
	return made, hidden
}

// closed returns the stand-in for what cannot be read. It has no permissions, so that
// reading it fails rather than find nothing. A mount point looks empty instead.
func (h *host) closed(info fs.FileInfo) snapshot.Made {
	like := snapshot.Outline(info)
	if !info.IsDir() || owner.Device(info) == h.device {
		like.Mode &= baseline.TypeMask
	}
	return snapshot.Made{Like: like}
}

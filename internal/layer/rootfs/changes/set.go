// Package changes turns the upper layer of an overlay into a snapshot of what commands
// changed, and turns that into a patch or into writes to a host directory.
//
// [Scan] builds a [Set] from an upper layer, and [Import] builds one from the stream
// that a microVM's guest sends with [Set.Export]. [Compare] builds one from a private copy
// of the workspace. [Set.List], [Set.Diff] and [Set.Apply]
// use it. How an upper layer records deletions, with whiteouts and opaque directories,
// is described in the kernel's Documentation/filesystems/overlayfs.rst.
//
// The upper layer is untrusted and may change during a scan, and the host directory may
// hold symlinks that an earlier command created. Both are therefore walked one path
// component at a time, and no symlink is followed.
package changes

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// The limits of one Set.
const (
	MaxEntries = 1_000_000
	MaxBytes   = 16 << 30 // of content held, not counting holes
	maxNames   = 256 << 20
	maxPath    = 4095
	// A file larger than maxText gets a binary patch, which does not need the old
	// content.
	maxText = 16 << 20
	// So does a file of more than maxLines, since each line takes memory to compare.
	maxLines = 500_000
)

var (
	errTooMany = errors.New("the changes are over the limit of 1,000,000 paths, or 256 MiB of names")
	errTooBig  = errors.New("the changes are over the limit of 16 GiB")
)

// ErrUnfinished says that an Apply stopped midway, and left its journal.
var ErrUnfinished = errors.New("applied in part, and the next Apply there will finish it")

// Source describes a copy-on-write directory.
type Source struct {
	Upper string // empty if nothing has been written
	// Frozen lists the layers between Upper and Lower, top first.
	Frozen []string
	// Lower is the lower layer's directory. If LowerIn is set, Lower is an image's root
	// and LowerIn is the layer's path in it, whose symlinks resolve inside the image.
	Lower, LowerIn string
	Target         string      // the host directory that Apply writes to, if any
	Opened         fs.FileInfo // Lower as the sandbox found it; optional
	Map            ids.Map     // gives access to Upper
	// Since is when the sandbox opened. A file in Lower that changed later is a
	// conflict. See AwaitFileClock. The zero time disables the check.
	Since  time.Time
	Hidden []string // patterns for the relative paths that are masked inside
	Ledger *Ledger  // optional
	// Shields lists the journals of the shields that lie over Lower, oldest first.
	Shields []string
	Temp    string // base for state.At, where content goes that outgrows memory
	// SkipIgnored leaves the paths that git ignores out of the Set, and avoids reading
	// them where it can.
	SkipIgnored bool
	// Copy is set, in place of Upper, for Compare.
	Copy *Copy
	// Portable makes the Set use only what every system has. Outside Linux it has to be set.
	Portable bool
	// Git is the overlay of a git directory that lies outside the workspace, as a
	// linked worktree's does, or nil. Its changes show only in LeftOut.
	Git *Source
}

// Recovery is what Prepare found.
type Recovery struct {
	Finished bool // an interrupted Apply was completed
	// Unknown lists the staging directories of interrupted Applies that were left alone,
	// because their journal is missing or another user's, or they write in .git.
	Unknown []string
}

// The file types of st_mode.
const (
	typeMask = 0o170000
	typeDir  = 0o040000
	typeFile = 0o100000
	typeLink = 0o120000
	setID    = 0o6000
	setGID   = 0o2000
)

// identity is what is compared to tell whether two files are the same. The zero value
// means that no file exists.
type identity struct {
	mode uint32
	size int64
	hash [sha256.Size]byte // see identify
}

// version is a file before or after a change.
type version struct {
	identity
	held    bool            // the content is in the spool
	at      int64           // of the first chunk in the spool
	offsets []int64         // of each chunk in the file
	blobID  [sha1.Size]byte // git's, where the content is not held
}

func (v version) mostlyHoles() bool {
	return v.held && mostlyHoles(v.size, int64(len(v.offsets))*owner.Chunk)
}

// mostlyHoles reports whether a file is large and so sparse that reading its zeros would
// cost more than reading its data.
func mostlyHoles(size, data int64) bool { return size > maxText && data < size/2 }

func (v identity) exists() bool { return v.mode != 0 }
func (v identity) isDir() bool  { return v.mode&typeMask == typeDir }
func (v identity) isLink() bool { return v.mode&typeMask == typeLink }

// isBlob reports whether v has content: it is a regular file or a symlink.
func (v identity) isBlob() bool { return v.isLink() || v.mode&typeMask == typeFile }

func (v identity) sameContent(o identity) bool {
	return v.mode&typeMask == o.mode&typeMask && v.hash == o.hash && v.size == o.size
}

func (v identity) fileMode() fs.FileMode {
	mode := fs.FileMode(v.mode & 0o777)
	for i, flag := range [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if v.mode&(0o1000<<i) != 0 {
			mode |= flag
		}
	}
	switch {
	case v.isDir():
		mode |= fs.ModeDir
	case v.isLink():
		mode |= fs.ModeSymlink
	case v.exists() && !v.isBlob():
		mode |= fs.ModeIrregular
	}
	return mode
}

// entry is one changed path.
type entry struct {
	path     string
	old, new version
	stale    bool // the host changed it after the sandbox opened
	// base is what both sides of a stale entry began with. It has a hash if that is known,
	// and is held if its content was kept.
	base    version
	ignored bool
	// unmerged is the commands' version, if new is the result of a merge.
	unmerged *version
	// history marks a file of git's that rootfs.Commits has checked and written afresh.
	history bool
	// unread marks an ignored path that was skipped, with everything beneath it. Only
	// its type is known, and no option selects it.
	unread bool
	// beingWritten says that a process had the file open for writing.
	beingWritten bool
	written      int64 // when a command last changed it, in Unix nanoseconds, or 0
}

// Set is a snapshot of the changes. It is safe for concurrent use.
type Set struct {
	entries []entry // in the order of comparePaths
	content *spool
	merged  *mergedPaths
	source  Source
	target  fileID
	gitDir  string // where a .git file or symlink leads, if that is in the workspace
	// lastWrite is when a command last changed a file of the Set, or zero if that is unknown.
	lastWrite time.Time
	git       *Set     // the changes of source.Git, or nil
	commits   *gitWork // nil without IncludeCommits
	landed    func()   // see OnLanded
	applied   Applied  // see OnApply
}

type fileID struct{ device, inode uint64 }

// Close frees the stored content. Without it, the garbage collector does so later.
func (s *Set) Close() error {
	if s.git != nil {
		_ = s.git.Close() // closing a file without a name loses nothing
	}
	return s.content.close()
}

// comparePaths orders paths so that each directory comes directly before its contents.
func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

func (s *Set) find(path string) (int, bool) {
	return slices.BinarySearchFunc(s.entries, path, func(e entry, path string) int { return comparePaths(e.path, path) })
}

// Options choose among a Set's changes.
type Options struct {
	Git, Hidden bool // include git directories, and hidden paths
	SkipIgnored bool
	Merge       bool // merge a file that the host changed too
	// FromBase makes Diff start from what both sides began with, where the host has changed a
	// file too and that is known. The patch then shows only what commands did.
	FromBase bool
	Only     []string // nil for all
	Into     *string  // another directory for Apply
}

func (o Options) validate() error {
	if o.Into != nil && *o.Into == "" {
		return errors.New("rootfs.Into: no directory given")
	}
	for _, name := range o.Only {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("rootfs.Only(%q): want a path relative to the workspace, and inside it", name)
		}
	}
	return nil
}

func (s *Set) inGit(name string) bool { return s.gitDirOf(name) != "" }

// gitDirOf returns the outermost git directory that name is or lies in, or "".
func (s *Set) gitDirOf(name string) string {
	for end := 0; end < len(name); end++ {
		part, _, _ := strings.Cut(name[end:], "/")
		end += len(part)
		if strings.EqualFold(name[:end], s.gitDir) || gitdata.MeansGit(part) {
			return name[:end]
		}
	}
	return ""
}

// hidden reports whether name is at or beneath a masked path. It ignores case, as some
// file systems do.
func (s *Set) hidden(name string) bool { return s.source.Hides(name) }

// Hides reports whether one of the Hidden patterns covers a path.
func (src *Source) Hides(name string) bool {
	return slices.ContainsFunc(src.Hidden, func(pattern string) bool {
		return glob.Covers(strings.ToLower(path.Clean(pattern)), strings.ToLower(name))
	})
}

func (s *Set) protected(name string, o Options) bool {
	return !o.Git && s.inGit(name) || !o.Hidden && s.hidden(name)
}

// choose returns, for each entry, whether o selects it.
func (s *Set) choose(o Options) []bool {
	only := map[string]bool{}
	for _, name := range o.Only {
		only[path.Clean(name)] = name != ""
	}
	named := func(name string) bool {
		for ; name != "." && !only[name]; name = path.Dir(name) {
		}
		return only[name]
	}
	skipIgnored := o.SkipIgnored || s.source.SkipIgnored
	chosen := make([]bool, len(s.entries))
	for i, e := range slices.Backward(s.entries) {
		if !chosen[i] {
			chosen[i] = e.history || !e.unread && !s.protected(e.path, o) && (!skipIgnored || !e.ignored) && (o.Only == nil || named(e.path))
		}
		// A new file needs its new directory.
		if chosen[i] && e.new.exists() {
			if parent, ok := s.find(path.Dir(e.path)); ok && !s.entries[parent].old.isDir() {
				chosen[parent] = true
			}
		}
	}
	return chosen
}

// Kind says what happened to a path.
type Kind string

// The kinds of change.
const (
	Added       Kind = "added"
	Modified    Kind = "modified"
	Deleted     Kind = "deleted"
	ModeChanged Kind = "mode"
)

// Change is what happened to one path.
type Change struct {
	Path          string
	Kind          Kind
	Mode, OldMode fs.FileMode
	Size          int64
}

// List returns the chosen changes, each directory before what it holds.
func (s *Set) List(o Options) []Change {
	// If the host cannot be read, Apply will say so.
	if merged, release, err := s.preview(o); err == nil {
		defer release()
		s = merged
	}
	var list []Change
	for i, chosen := range s.choose(o) {
		e, kind := &s.entries[i], Modified
		if !chosen || e.old.identity == e.new.identity {
			continue
		}
		switch {
		case !e.old.exists():
			kind = Added
		case !e.new.exists():
			kind = Deleted
		case e.old.sameContent(e.new.identity):
			kind = ModeChanged
		}
		list = append(list, Change{e.path, kind, e.new.fileMode(), e.old.fileMode(), e.new.size})
	}
	return s.withCommits(list, o)
}

// Versions returns a text for each path, git's own included, that differs whenever the file does.
func (s *Set) Versions() map[string]string {
	versions := map[string]string{}
	for i, chosen := range s.choose(Options{Git: true}) {
		if e := &s.entries[i]; chosen && !e.new.isDir() {
			versions[e.path] = fmt.Sprintf("%o %x", e.new.mode, e.new.hash)
		}
	}
	return versions
}

// ConflictError lists the paths that kept Apply from writing anything.
type ConflictError struct{ Paths []string }

func (e *ConflictError) Error() string {
	return "nothing was applied, because the host's files changed meanwhile or are in the way: " + Some(e.Paths)
}

// Some formats the first few paths as a quoted list, for a message.
func Some(paths []string) string {
	const shown = 5
	var names []string
	for _, name := range paths[:min(len(paths), shown)] {
		names = append(names, strconv.Quote(name))
	}
	list := strings.Join(names, ", ")
	if len(paths) > shown {
		list += fmt.Sprintf(" and %d more", len(paths)-shown)
	}
	return list
}

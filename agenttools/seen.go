package agenttools

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file keeps a model from replacing what a person has saved. Each call takes in the host's
// edits, so a file that is then written whole counts as an edit of the person's version, and Apply
// finds no conflict.

// version tells a file's contents apart. The zero value is that of a missing file.
type version struct {
	sum [sha256.Size]byte
	// A file of over checkedWhole bytes goes by these instead.
	size, modified int64
}

func versionOf(content []byte) version { return version{sum: sha256.Sum256(content)} }

func stampOf(info fs.FileInfo) version {
	return version{size: info.Size(), modified: info.ModTime().UnixNano()}
}

// hostFile is the host's side of a file in a copy-on-write workspace.
type hostFile struct {
	version
	saved time.Time
	stamp baseline.Stamp
	// content is only for comparing, and is nil for a file of over checkedWhole bytes.
	content []byte
}

// sight is a file as it was when the model last read or wrote it.
type sight struct {
	onHost, inside version
	// saved is the modification time on the host.
	saved time.Time
}

func (f hostFile) beside(inside version) sight { return sight{f.version, inside, f.saved} }

// span is a range of a file's bytes.
type span struct{ start, end int64 }

// reading is the pages that the model has read of one version of a file.
type reading struct {
	of    version
	pages []span
}

// seen is what the model has seen, by resolved path.
type seen struct {
	since time.Time // when the Set was made, or else when a lasting session began

	mu    sync.Mutex
	files map[string]sight
	// partly has the files with a missed edit of which the model has read only some pages.
	partly map[string]reading
}

func (s *seen) start(session *bridge.Session) {
	s.since, s.files, s.partly = time.Now(), map[string]sight{}, map[string]reading{}
	// A conversation can outlive the Set that knew what the model had read.
	if session.Dir != "" {
		s.since = checkpoint.Began(session.Dir)
	}
}

// record notes that the model knows a file. If that is contested, it does not know the host's.
func (s *seen) record(resolved string, now sight, contested bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if contested {
		now.onHost = unknownVersion
	}
	s.files[resolved] = now
	delete(s.partly, resolved)
}

// unknownVersion is that of no file, missing or not.
var unknownVersion = version{size: -1}

// recordPage is record for a read of one page. A missed edit may be anywhere in the file, so it
// counts as seen only once the pages cover all size bytes.
func (s *seen) recordPage(resolved string, now sight, contested bool, page span, size int64) (known bool) {
	if known = !s.missed(resolved, now) || s.covered(resolved, now.inside, page) >= size; known {
		s.record(resolved, now, contested)
	}
	return known
}

// covered adds a page to a reading, and returns how far that reaches from the start without a gap.
func (s *seen) covered(resolved string, of version, page span) (end int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.partly[resolved]
	if r.of != of {
		r = reading{of: of}
	}
	r.pages = append(r.pages, page)
	slices.SortFunc(r.pages, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	s.partly[resolved] = r
	for _, p := range r.pages {
		if p.start <= end {
			end = max(end, p.end)
		}
	}
	return end
}

// knows reports whether the model last read or wrote this very version of a file.
func (s *seen) knows(resolved string, v version) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, ok := s.files[resolved]
	return ok && last.inside == v
}

// mayLack reports whether the host may have an edit that the session's file has not taken in.
func (s *seen) mayLack(resolved string, now sight) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, ok := s.files[resolved]
	if !ok && now.onHost == (version{}) {
		return false // a command has made it
	}
	return now.onHost != now.inside && now.onHost != last.onHost
}

// missed reports whether the file holds an edit from the host that the model has not seen. What the
// model's own commands did to a file leaves the host's as it was, and so does not count.
func (s *seen) missed(resolved string, now sight) bool {
	if now.onHost == (version{}) || now.inside == (version{}) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, ok := s.files[resolved]; ok {
		return now.onHost != last.onHost && now.inside != last.inside
	}
	// The model may have read it with a command. A time in the future is no save.
	return now.saved.After(s.since) && now.saved.Before(time.Now().Add(time.Minute))
}

func errUnseenEdit(name string) error {
	return fmt.Errorf("the user has saved %s since you last read it, and this would lose their edit; read it again with read_file, all of it, and then make your change, or use edit_file", briefPath(name))
}

// hostSide returns the host's directory of a copy-on-write workspace, and the name in it of a
// resolved path. For any other path the name is empty.
func (s *Set) hostSide(resolved string) (dir, name string) {
	w := s.inner.Config.Spec.Workspace
	rest, ok := pathname.Cut(resolved, filepath.ToSlash(s.session.Workdir()))
	if !ok || rest == "" || w == nil || w.InImage || !w.CopyOnWrite && !s.inner.Virtual {
		return "", ""
	}
	return w.Dir, rest[1:]
}

// hostVersion looks at the host's side of a resolved path. It reads with the caller's rights, so
// the content must never reach the model.
func (s *Set) hostVersion(resolved string) hostFile {
	dir, name := s.hostSide(resolved)
	if name == "" {
		return hostFile{}
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return hostFile{}
	}
	defer root.Close()
	info, err := root.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return hostFile{}
	}
	file := hostFile{version: stampOf(info), saved: info.ModTime(), stamp: settledStamp(info)}
	if info.Size() > checkedWhole {
		return file
	}
	if f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0); err == nil {
		defer f.Close()
		if content, err := io.ReadAll(io.LimitReader(f, info.Size())); err == nil {
			file.version, file.content = versionOf(content), content
		}
	}
	return file
}

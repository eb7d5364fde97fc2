package agenttools

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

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
}

// sight is a file as it was when the model last read or wrote it.
type sight struct {
	onHost hostFile
	inside version
}

// seen is what the model has seen, by resolved path.
type seen struct {
	since time.Time // when the Set was made

	mu    sync.Mutex
	files map[string]sight
}

func (s *seen) record(resolved string, now sight) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files == nil {
		s.files = map[string]sight{}
	}
	s.files[resolved] = now
}

// missed reports whether the file holds an edit from the host that the model has not seen. What the
// model's own commands did to a file leaves the host's as it was, and so does not count.
func (s *seen) missed(resolved string, now sight) bool {
	if now.onHost.version == (version{}) || now.inside == (version{}) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, ok := s.files[resolved]; ok {
		return now.onHost.version != last.onHost.version && now.inside != last.inside
	}
	// The model may have read it with a command. A time in the future is no save.
	return now.onHost.saved.After(s.since) && now.onHost.saved.Before(time.Now().Add(time.Minute))
}

func errUnseenEdit(name string) error {
	return fmt.Errorf("the user has saved %s since you last read it, and this would lose their edit; read it again with read_file, and then make your change", briefPath(name))
}

// hostVersion looks at the host's side of a resolved path, if that is in a copy-on-write workspace.
// It reads with the caller's rights, so no more than a digest may come of it.
func (s *Set) hostVersion(resolved string) hostFile {
	w := s.inner.Config.Spec.Workspace
	rest, ok := pathname.Cut(resolved, filepath.ToSlash(s.session.Workdir()))
	if !ok || rest == "" || w == nil || w.InImage || !w.CopyOnWrite && !s.inner.Virtual {
		return hostFile{}
	}
	root, err := os.OpenRoot(w.Dir)
	if err != nil {
		return hostFile{}
	}
	defer root.Close()
	info, err := root.Lstat(rest[1:])
	if err != nil || !info.Mode().IsRegular() {
		return hostFile{}
	}
	file := hostFile{stampOf(info), info.ModTime()}
	if info.Size() > checkedWhole {
		return file
	}
	if f, err := root.OpenFile(rest[1:], os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0); err == nil {
		defer f.Close()
		if content, err := io.ReadAll(io.LimitReader(f, info.Size())); err == nil {
			file.version = versionOf(content)
		}
	}
	return file
}

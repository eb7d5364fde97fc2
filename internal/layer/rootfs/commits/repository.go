package commits

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
	"github.com/sandbox/sandbox/internal/spec"
)

// Repository is a git directory on the host, as one worktree uses it.
type Repository struct {
	Dir string
	// worktree holds HEAD and the index. It is "." or, for a linked one, "worktrees/NAME".
	worktree string
	format   gitdata.Format
	sparse   bool // the checkout is sparse
}

// Locate returns the git directory of the working tree top, and the directory that it shares
// with other worktrees. It follows symlinks and a .git file, so the caller has to check where
// they led. The error matches fs.ErrNotExist if there is none.
func Locate(top string) (gitDir, common string, err error) {
	gitDir = filepath.Join(top, ".git")
	pointer, err := readFile(gitDir, maxRef)
	if to, ok := strings.CutPrefix(strings.TrimRight(string(pointer), "\r\n"), "gitdir: "); ok && err == nil {
		gitDir = to
		if !filepath.IsAbs(to) {
			gitDir = top + "/" + to
		}
	}
	gitDir, err = filepath.EvalSymlinks(gitDir)
	common = gitDir
	if filepath.Base(filepath.Dir(gitDir)) == "worktrees" {
		common = filepath.Dir(filepath.Dir(gitDir))
	}
	return gitDir, common, err
}

// Open reads the settings of the repository that Locate found. The error is a conflict if
// the repository is of a kind that this package cannot write.
func Open(gitDir, common string) (*Repository, error) {
	worktree, err := filepath.Rel(common, gitDir)
	if err != nil {
		return nil, err
	}
	r := &Repository{Dir: common, worktree: filepath.ToSlash(worktree), format: gitdata.SHA1}
	for _, name := range []string{"config", r.own("config.worktree")} {
		config, err := r.read(name, maxText)
		if err != nil {
			return nil, err
		}
		for s := range gitdata.Settings(config) {
			switch key := s.Section + "." + s.Key; {
			case key == "extensions.objectformat" && s.Value == "sha256":
				r.format = gitdata.SHA256
			case key == "core.sparsecheckout":
				r.sparse = s.Value == "true"
			case key == "extensions.refstorage" && s.Value != "files", key == "extensions.compatobjectformat":
				return nil, spec.Conflict(fmt.Sprintf("%s does not support %s, which has %s = %q", spec.WorkspaceCommits, common, key, s.Value))
			}
		}
	}
	return r, nil
}

// own returns the path of a file of which each worktree has its own.
func (r *Repository) own(name string) string { return path.Join(r.worktree, name) }

// ComesBack reports whether a path is HEAD, the index, packed-refs, or a ref or a log that
// may come back. Objects come back only for the sake of those.
func (r *Repository) ComesBack(name string) bool {
	switch name {
	case r.own("HEAD"), r.own("index"), r.own("logs/HEAD"), "packed-refs":
		return true
	}
	return sharedRef(strings.TrimPrefix(name, "logs/"))
}

// Holds reports whether a path is that of a directory in which files that come back may lie.
func (r *Repository) Holds(name string) bool {
	return name == "refs" || name == "logs" || name == "logs/refs" || sharedRef(strings.TrimPrefix(name, "logs/")) ||
		strings.HasPrefix(r.own("logs")+"/", name+"/")
}

// sharedRef reports whether name is a ref that may come back. Those in refs/replace would
// make the host's git show one object in place of another. The other three directories hold
// the state of a bisection or a rebase, which stays inside.
func sharedRef(name string) bool {
	if !gitdata.ValidRef(name) {
		return false
	}
	switch strings.ToLower(category(name)) {
	case "replace", "bisect", "rewritten", "worktree":
		return false
	}
	return true
}

// read returns one of the host's files, or nil if there is none.
func (r *Repository) read(name string, limit int64) ([]byte, error) {
	data, err := readFile(filepath.Join(r.Dir, name), limit)
	// A ref may have the name of what is, or was, a directory of refs.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR) {
		return nil, nil
	}
	return data, err
}

// modified returns the zero time if there is no file.
func (r *Repository) modified(name string) time.Time {
	info, err := os.Stat(filepath.Join(r.Dir, name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func readFile(name string, limit int64) ([]byte, error) {
	f, err := open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d KiB", name, limit>>10)
	}
	return data, err
}

// open opens a regular file or a directory. Opening a FIFO could block for ever.
func open(name string) (*os.File, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return os.Open(name)
}

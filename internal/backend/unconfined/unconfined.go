// Package unconfined runs commands through os/exec with no isolation, for a
// disabled sandbox on a host where no helper can start. Commands get the same
// working directory and clean environment as they would inside.
package unconfined

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// Engine implements backend.Engine.
type Engine struct {
	// StateDir holds the home directories and the copies. If it is empty, the system's temporary
	// directory does.
	StateDir string
}

// Report is empty, since no layer holds.
func (Engine) Report() []spec.LayerStatus { return nil }

// Close has nothing to free.
func (Engine) Close() error { return nil }

// Open makes a private home directory, and the workspace's copy if it is to have one.
func (e Engine) Open(ctx context.Context, r backend.Request) (backend.Session, error) {
	s, _, err := e.open(ctx, r)
	return s, err
}

// open also returns the part of the session that runs commands.
func (e Engine) open(ctx context.Context, r backend.Request) (backend.Session, *session, error) {
	if r.Workspace != nil && r.Workspace.Copy {
		c, err := e.openCopied(ctx, r)
		if err != nil {
			return nil, nil, err
		}
		return c, c.session, nil
	}
	if r.From != nil || r.At != "" {
		return nil, nil, backend.ErrNoHistory
	}
	home, err := os.MkdirTemp(e.StateDir, "sandbox-")
	if err != nil {
		return nil, nil, err
	}
	workdir := cmp.Or(r.Dir, home)
	if r.Workspace != nil {
		workdir = r.Workspace.Dir
	}
	s := newSession(home, "", workdir, r.Env)
	return s, s, nil
}

// newSession leaves commands the system's temporary directory if temp is empty.
func newSession(home, temp, workdir string, env []string) *session {
	s := &session{home: home, workdir: workdir, running: map[*process]bool{}}
	s.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "USER=sandbox", "LANG=C.UTF-8"}
	if temp != "" {
		s.env = append(s.env, "TMPDIR="+temp)
	}
	if runtime.GOOS == "windows" {
		temp = cmp.Or(temp, home)
		s.env = append(s.env, "USERPROFILE="+home, "TEMP="+temp, "TMP="+temp, "PATHEXT="+os.Getenv("PATHEXT"))
	}
	s.env = spec.MergeEnv(s.env, env)
	return s
}

type session struct {
	backend.NoWork
	backend.NoHistory
	home, workdir string
	env           []string

	// starting is held for writing while no command may start.
	starting sync.RWMutex

	mu      sync.Mutex
	running map[*process]bool // nil once closed
}

func (s *session) Workdir() string { return s.workdir }

func (s *session) Home(context.Context) (string, error) {
	home, _ := spec.Getenv(s.env, "HOME")
	return home, nil
}

func (s *session) path(name string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return "", spec.ErrClosed
	}
	if filepath.IsAbs(name) {
		return name, nil
	}
	return filepath.Join(s.workdir, name), nil
}

func (s *session) Close() error {
	s.end()
	return os.RemoveAll(s.home)
}

// end kills the commands for good, and reports whether the session was still open.
func (s *session) end() (open bool) {
	s.mu.Lock()
	running := s.running
	s.running = nil
	s.mu.Unlock()
	for p := range running {
		p.closed.Store(!p.Ended())
		_ = p.kill()
		<-p.exited
	}
	return running != nil
}

// openRegular refuses any other kind of file, and does not wait for a FIFO's other end.
func openRegular(op, name string, flag int, perm fs.FileMode) (*os.File, error) {
	f, err := os.OpenFile(name, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, perm)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil {
		err = backend.CheckRegular(info)
	}
	if err != nil {
		_ = f.Close()
		return nil, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return f, nil
}

func (s *session) ReadFile(ctx context.Context, name string, w io.Writer, limit int64) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	f, err := openRegular("read", name, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return backend.CopyAtMost(ctx, w, f, name, limit)
}

func (s *session) WriteFile(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	name, err := s.path(name)
	if err == nil {
		err = s.MkdirAll(ctx, filepath.Dir(name), 0o777)
	}
	if err != nil {
		return err
	}
	f, err := openRegular("write", name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
	if err != nil {
		return err
	}
	err = backend.Copy(ctx, f, r)
	return errors.Join(err, f.Close())
}

func (s *session) MkdirAll(_ context.Context, name string, perm fs.FileMode) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	return os.MkdirAll(name, perm)
}

func (s *session) Symlink(_ context.Context, target, name string) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	if info, err := os.Lstat(name); err == nil && !info.IsDir() {
		_ = os.Remove(name) // if this fails, so does the symlink
	}
	return os.Symlink(target, name)
}

func (s *session) Stat(_ context.Context, name string) (backend.FileInfo, error) {
	name, err := s.path(name)
	if err != nil {
		return backend.FileInfo{}, err
	}
	info, err := os.Stat(name)
	if err != nil {
		return backend.FileInfo{}, err
	}
	return backend.Describe(info), nil
}

func (s *session) ReadDir(ctx context.Context, name string) ([]backend.FileInfo, error) {
	name, err := s.path(name)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(name)
	var infos []backend.FileInfo
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if info, err := entry.Info(); err == nil {
			infos = append(infos, backend.Describe(info))
		}
	}
	return infos, err
}

func (s *session) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	switch path, err := s.path(address); {
	case err != nil:
		return nil, err
	case network == "unix":
		address = path
	case network != "tcp" && network != "tcp4" && network != "tcp6":
		return nil, fmt.Errorf("dial: %w", net.UnknownNetworkError(network))
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

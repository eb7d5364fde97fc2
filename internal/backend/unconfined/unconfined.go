// Package unconfined runs commands through os/exec with no isolation, for a
// disabled sandbox on a host where no helper can start. Commands get the same
// working directory and clean environment as they would inside.
package unconfined

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"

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

	// starting is held for writing while no command may start, and no file be opened.
	starting sync.RWMutex
	held     backend.OpenFiles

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
	s.held.End(spec.ErrClosed)
	for p := range running {
		p.closed.Store(!p.Ended())
		_ = p.kill()
		<-p.exited
	}
	return running != nil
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

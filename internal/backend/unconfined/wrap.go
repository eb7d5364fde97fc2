package unconfined

import (
	"cmp"
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Wrapper serves the public Wrap where no helper can start. A wrapped command then
// runs directly, and only its environment and working directory change. The zero
// value is ready for use.
type Wrapper struct {
	mu     sync.Mutex
	shared *session // its directories serve every wrapped command
	closer io.Closer
}

// Wrap gives cmd the working directory and the environment of a sandbox, plus env.
func (w *Wrapper) Wrap(cmd *exec.Cmd, s *spec.Spec, env []string) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shared == nil {
		w.closer, w.shared, err = Engine{s.StateDir}.open(context.Background(), backend.RequestFor(s, true))
		if err != nil {
			return err
		}
	}
	cmd.Env = spec.MergeEnv(w.shared.env, env)
	if cmd.Dir != "" && s.CopyOnWrite() {
		cmd.Dir = inCopy(cmd.Dir, s.Workspace.Dir, w.shared.workdir)
	}
	cmd.Dir = cmp.Or(cmd.Dir, w.shared.workdir)
	return nil
}

// inCopy returns the copy of dir, if that lies in the workspace, and otherwise dir.
func inCopy(dir, workspace, copied string) string {
	resolve := func(name string) string {
		name, _ = filepath.Abs(name)
		resolved, _ := filepath.EvalSymlinks(name)
		return cmp.Or(resolved, name)
	}
	if rest, ok := pathname.Cut(resolve(dir), resolve(workspace)); ok {
		return copied + rest
	}
	return dir
}

// Close removes the directories.
func (w *Wrapper) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shared == nil {
		return nil
	}
	return w.closer.Close()
}

package unconfined

import (
	"cmp"
	"os/exec"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// Wrapper serves the public Wrap where no helper can start. A wrapped command then
// runs directly, and only its environment and working directory change. The zero
// value is ready for use.
type Wrapper struct {
	mu     sync.Mutex
	shared *session // its home directory serves every wrapped command
}

// Wrap gives cmd the working directory and the environment of a sandbox, plus env.
func (w *Wrapper) Wrap(cmd *exec.Cmd, s *spec.Spec, env []string) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shared == nil {
		w.shared, err = Engine{s.StateDir}.open(backend.RequestFor(s, false))
		if err != nil {
			return err
		}
	}
	cmd.Env = spec.MergeEnv(w.shared.env, env)
	cmd.Dir = cmp.Or(cmd.Dir, w.shared.workdir)
	return nil
}

// Close removes the home directory.
func (w *Wrapper) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shared == nil {
		return nil
	}
	return w.shared.Close()
}

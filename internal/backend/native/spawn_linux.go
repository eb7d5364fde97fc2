package native

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// This file has the steps of the spawn stage that belong to no layer.

const tagExec plan.Tag = "exec"

// leaveCallersTerminal starts a new session, which has no controlling terminal.
func leaveCallersTerminal(p *plan.Plan) { p.Call("start a session", unix.SYS_SETSID) }

// enterDir adds the steps that change to dir, which is relative to the sandbox's
// working directory unless it is absolute.
func (s *session) enterDir(p *plan.Plan, dir string) {
	if !path.IsAbs(dir) {
		dir = cmp.Or(strings.TrimSuffix(s.workdir+"/"+dir, "/"), "/")
	}
	// The child still holds the helper's descriptors. A symlink to /proc/self/fd that
	// an earlier command planted would lead to them.
	label := "enter the working directory " + dir
	p.Open(label, plan.A, plan.CWD, dir, unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	p.Call(label, unix.SYS_FCHDIR, plan.A.Arg())
}

// passScript adds the step that gives a shell its script, if that is too long for an argument.
func (p *process) passScript(steps *plan.Plan) {
	if !p.HasLongScript() {
		return
	}
	fd, err := unix.MemfdCreate("script", unix.MFD_CLOEXEC)
	if err == nil {
		f := os.NewFile(uintptr(fd), "script")
		steps.Call("pass the script", unix.SYS_DUP3, steps.Give(f), plan.Int(wire.Spare))
		err = p.WriteScript(f)
	}
	if err != nil {
		steps.Fail(fmt.Errorf("store the script: %w", err))
	}
}

// The shell has to look where the helper has room.
var _ [backend.ScriptFD]struct{} = [wire.Spare]struct{}{}

// environ returns the command's whole environment.
func (p *process) environ() []string {
	env := p.s.env
	if p.TTY != nil {
		env = spec.MergeEnv([]string{"TERM=xterm-256color"}, env)
	}
	if len(p.Env) > 0 {
		env = spec.MergeEnv(env, p.Env)
	}
	return p.s.e.egress.Conceal(env)
}

// exec adds an execve for each directory of PATH. So the search happens inside the
// sandbox, with the command's own view and rights.
func (p *process) exec(steps *plan.Plan) {
	if p.Last {
		steps.Last()
	}
	execve := func(file string, argv, envp plan.Arg) plan.Step {
		return seccomp.Exec(steps, "execute", steps.String(file), argv, envp).Tagged(tagExec)
	}
	names := p.Args[:1]
	if p.Shell {
		names = []string{"bash", "sh"}
	}
	env := p.environ()
	search, _ := spec.Getenv(env, "PATH")
	envp := steps.Strings(env)
	for _, name := range names {
		argv := steps.Strings(p.Argv(name))
		if strings.Contains(name, "/") {
			execve(name, argv, envp)
			return
		}
		for dir := range strings.SplitSeq(search, ":") {
			if dir != "" {
				execve(dir+"/"+name, argv, envp).Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ENAMETOOLONG)
			}
		}
	}
	// The search has found nothing, and an empty name fails with ENOENT.
	execve("", plan.Null, plan.Null)
}

// startError gives a failed execve the error that os/exec would.
func startError(name string, err error) error {
	step, ok := errors.AsType[*client.StepError](err)
	switch {
	case !ok || step.Tag != tagExec:
		return err
	case step.Errno != unix.ENOENT:
		return &exec.Error{Name: name, Err: step.Errno}
	case strings.Contains(name, "/"):
		return backend.MissingProgram(name)
	}
	return &exec.Error{Name: name, Err: exec.ErrNotFound}
}

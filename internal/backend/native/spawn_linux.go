package native

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native/streams"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

const (
	execLabel = "execute"
	dirLabel  = "enter the working directory "
)

// tags is a range of values of RLIMIT_LOCKS; see wire.SignalBody.
type tags struct{ min, max uint64 }

var inheritedTag = sync.OnceValue(func() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
	return limit.Max
})

// tagsOf returns the range of a session's nth command, from 1. A limit can only
// be lowered, so the tags fall. A range is wide enough for the tags of a sandbox
// nested in the command.
func tagsOf(n uint64) tags {
	top, width := inheritedTag(), uint64(1)
	if top > 1<<62 {
		top, width = 1<<62, 1<<28
	}
	if n*width >= top {
		return tags{0, 1}
	}
	return tags{top - n*width - width + 1, top - n*width}
}

// spawnPlan returns the steps that turn a child of the helper into the command.
func (p *process) spawnPlan(c backend.Command) (*plan.Plan, error) {
	s, e := p.s, p.s.e
	steps := new(plan.Plan)
	if c.Last {
		steps.Last()
	}
	if p.group != nil {
		tasks, dir := p.group.Join()
		if dir != nil {
			steps.StartIn(dir)
		}
		for _, f := range tasks {
			steps.Write("join the cgroup", steps.File(f), []byte("0"))
		}
		if e.namespaces {
			steps.Call("make a cgroup namespace", unix.SYS_UNSHARE, plan.Int(unix.CLONE_NEWCGROUP))
		}
	}
	// Its own session keeps the command away from the caller's terminal.
	steps.Call("start a session", unix.SYS_SETSID)
	s.enterAsCommand(steps, c.Dir)
	p.setLimits(steps)
	if err := p.connect(steps, c); err != nil {
		steps.Discard()
		return nil, err
	}
	if e.filter != nil {
		e.filter.load(steps, plan.C)
	}

	env := s.env
	if c.TTY != nil {
		env = spec.MergeEnv([]string{"TERM=xterm-256color"}, env)
	}
	if len(c.Env) > 0 {
		env = spec.MergeEnv(env, c.Env)
	}
	env = s.e.gateway.Conceal(env)
	addExec(steps, c, env)
	return steps, nil
}

// enterAsCommand adds the steps that give a child a command's rights and place.
func (s *session) enterAsCommand(p *plan.Plan, dir string) {
	if !s.e.Spec.Disabled {
		s.e.user.become(p)
	}
	if !path.IsAbs(dir) {
		dir = strings.TrimSuffix(s.workdir+"/"+dir, "/")
	}
	// The child still holds the helper's descriptors, and a planted link to
	// /proc/self/fd would lead to them.
	label := dirLabel + cmp.Or(dir, "/")
	p.Open(label, plan.A, plan.CWD, cmp.Or(dir, "/"), unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	p.Call(label, unix.SYS_FCHDIR, plan.A.Arg())
}

func (p *process) setLimits(steps *plan.Plan) {
	e := p.s.e
	steps.SetLimit("tag the command", unix.RLIMIT_LOCKS, p.tags.max)
	if e.Spec.Disabled {
		return
	}
	e.cores.forbid(steps)
	if e.ceiling {
		// EPERM means that the limit is lower already.
		steps.SetLimit("set the process ceiling", unix.RLIMIT_NPROC, processCeiling).Tolerate(unix.EPERM)
	}
}

// connect adds the steps that give the command its standard descriptors.
func (p *process) connect(steps *plan.Plan, c backend.Command) error {
	assign := func(from plan.Arg, fds ...int) {
		for _, fd := range fds {
			steps.Call("connect a standard stream", unix.SYS_DUP3, from, plan.Int(fd))
		}
	}
	if c.TTY != nil {
		terminal, err := p.openTerminal(steps, *c.TTY)
		if err != nil {
			return fmt.Errorf("open a terminal: %w", err)
		}
		steps.Call("take the terminal", unix.SYS_IOCTL, terminal, plan.Int(unix.TIOCSCTTY))
		assign(terminal, 0, 1, 2)
		return nil
	}
	pipe := func(ours **os.File, fds ...int) (err error) {
		var theirs *os.File
		if *ours, theirs, err = streams.Pipe(fds[0] == 0, p.s.e.namespaces); err == nil {
			assign(steps.Give(theirs), fds...)
		}
		return err
	}
	var errs [3]error
	if c.Stdin != nil {
		errs[0] = pipe(&p.stdin, 0)
	}
	if c.Stderr == nil {
		errs[1] = pipe(&p.stdout, 1, 2)
	} else {
		errs[1], errs[2] = pipe(&p.stdout, 1), pipe(&p.stderr, 2)
	}
	return cmp.Or(errs[:]...)
}

// addExec tries each place along PATH, as the command itself would see it.
func addExec(p *plan.Plan, c backend.Command, env []string) {
	names := c.Args[:1]
	if c.Shell {
		names = []string{"bash", "sh"}
	}
	search, _ := spec.Getenv(env, "PATH")
	envp := p.Strings(env)
	for _, name := range names {
		argv := p.Strings(append([]string{name}, c.Args[1:]...))
		try := func(file string) plan.Step {
			return p.Call(execLabel, unix.SYS_EXECVE, p.String(file), argv, envp, plan.Null, plan.Null, plan.Int(uint64(seccomp.FirstExec)))
		}
		if strings.Contains(name, "/") {
			try(name)
			return
		}
		for dir := range strings.SplitSeq(search, ":") {
			if dir != "" {
				try(dir+"/"+name).Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP, unix.ENAMETOOLONG)
			}
		}
	}
	p.Call(execLabel, unix.SYS_EXECVE, p.String(""), plan.Null, plan.Null, plan.Null, plan.Null, plan.Int(uint64(seccomp.FirstExec)))
}

// notFound is a program that is missing at the path that was given.
type notFound struct{}

func (notFound) Error() string { return unix.ENOENT.Error() }
func (notFound) Is(target error) bool {
	return target == exec.ErrNotFound || target == fs.ErrNotExist || target == unix.ENOENT
}

// startError puts a failed spawn in the terms of os/exec.
func startError(name string, err error) error {
	step, ok := errors.AsType[*client.StepError](err)
	switch {
	case !ok || step.Label != execLabel:
		return err
	case step.Errno != unix.ENOENT:
		return &exec.Error{Name: name, Err: step.Errno}
	case strings.Contains(name, "/"):
		return &exec.Error{Name: name, Err: notFound{}}
	}
	return &exec.Error{Name: name, Err: exec.ErrNotFound}
}

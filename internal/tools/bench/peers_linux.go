package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/sandbox/sandbox"
)

const program = "/bin/true"

// capturing runs a host command as Run does, with both streams captured.
func capturing(name string, argv ...string) contender {
	return contender{name, func() error { return capture(exec.Command(argv[0], argv[1:]...)) }}
}

func capture(cmd *exec.Cmd) error {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, &stderr)
	}
	return nil
}

// wrapping runs the trivial program through os/exec, confined by Wrap.
func wrapping(name string, sb *sandbox.Sandbox) contender {
	return contender{name, func() error {
		cmd := exec.Command(program)
		if err := sb.Wrap(cmd); err != nil {
			return err
		}
		return capture(cmd)
	}}
}

func osExec() contender { return capturing("os/exec", program) }

// bubblewrap returns a contender with the same mounts as the default sandbox, but
// without Landlock or seccomp.
func bubblewrap(more ...string) contender {
	args := []string{"bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv"}
	for _, dir := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys/devices/system/cpu"} {
		if target, err := os.Readlink(dir); err == nil {
			args = append(args, "--symlink", target, dir)
		} else {
			args = append(args, "--ro-bind-try", dir, dir)
		}
	}
	args = append(args, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp", "--tmpfs", "/home/sandbox")
	return capturing("bubblewrap", append(append(args, more...), program)...)
}

// running runs cmd, which must succeed.
func running(name string, r sandbox.Runner, cmd sandbox.Cmd) contender {
	return contender{name, func() error {
		res, err := r.Run(context.Background(), cmd)
		if err == nil && res.Err() != nil {
			err = fmt.Errorf("%w: %s", res.Err(), res.Stderr)
		}
		return err
	}}
}

// fixtures makes a suite's sandboxes and directories. It keeps the first error, and
// after an error its methods do nothing.
type fixtures struct {
	err     error
	cleanup []func()
}

func (f *fixtures) sandbox(opts ...sandbox.Option) *sandbox.Sandbox {
	if f.err != nil {
		return nil
	}
	var sb *sandbox.Sandbox
	sb, f.err = sandbox.New(opts...)
	if f.err == nil {
		f.cleanup = append(f.cleanup, func() { _ = sb.Close() })
	}
	return sb
}

func (f *fixtures) session(opts ...sandbox.Option) (s *sandbox.Session) {
	if sb := f.sandbox(opts...); f.err == nil {
		s, f.err = sb.Open(context.Background())
	}
	return s
}

// fresh runs the trivial program in a fresh sandbox each time.
func (f *fixtures) fresh(name string, opts ...sandbox.Option) contender {
	return running(name, f.sandbox(opts...), sandbox.Command(program))
}

func (f *fixtures) dir() (dir string) {
	if f.err == nil {
		dir, f.err = os.MkdirTemp("", "bench-")
		if f.err == nil {
			f.cleanup = append(f.cleanup, func() { _ = os.RemoveAll(dir) })
		}
	}
	return dir
}

// repository returns a git repository of 1,000 files.
func (f *fixtures) repository() string {
	dir := f.dir()
	if f.err == nil {
		const script = `cd "$0" && git init -q && for d in $(seq 20); do mkdir $d && for n in $(seq 50); do echo $n >$d/$n; done; done &&
			git add . && git -c user.name=bench -c user.email=bench@example.com commit -qm files`
		f.err = capturing("", "sh", "-c", script, dir).run()
	}
	return dir
}

// race calls the function race, unless a fixture has failed.
func (f *fixtures) race(n int, contenders ...contender) (times, error) {
	if f.err != nil {
		return nil, f.err
	}
	return race(n, contenders...)
}

func (f *fixtures) close() {
	for i := len(f.cleanup) - 1; i >= 0; i-- {
		f.cleanup[i]()
	}
}

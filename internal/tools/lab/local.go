//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// runHere runs the tests of a host that needs no guest.
func (m *machine) runHere(ctx context.Context, out io.Writer) (passed bool, err error) {
	if os.Geteuid() != 0 {
		return false, errors.New("only root can start containers on this machine")
	}
	runtime.LockOSThread() // Pdeathsig fires when the starting thread exits; see prctl(2)
	defer runtime.UnlockOSThread()
	var errs []error
	for _, test := range m.job.Tests {
		cmd := exec.CommandContext(ctx, m.stage.path(test.Binary), m.job.Args...)
		cmd.Dir = m.stage.path(test.Dir)
		cmd.Env = append(append(os.Environ(), m.job.Env...),
			job.ToolsVar+"="+m.stage.path(job.Tools), "SANDBOX_TEST_MAY_LACK="+strings.Join(m.job.Lacks, ","))
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, out, 5*time.Second
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		errs = append(errs, cmd.Run())
	}
	err = errors.Join(errs...)
	return err == nil, err
}

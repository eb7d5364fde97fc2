//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// runTests runs the job's script and test binaries, and reports in the format of go
// test -v.
func runTests(j job.Job, out io.Writer) (passed bool) {
	passed = true
	report := func(name, dir string, args ...string) {
		start, word := time.Now(), "ok  "
		if err := run(j, out, dir, args); err != nil {
			fmt.Fprintln(out, err)
			passed, word = false, "FAIL"
		}
		fmt.Fprintf(out, "%s\t%s\t%.3fs\n", word, name, time.Since(start).Seconds())
	}
	if j.Script != "" {
		report("script", job.Source, "/bin/bash", "-c", j.Script)
	}
	for _, t := range j.Tests {
		report(t.Package, t.Dir, append([]string{t.Binary}, j.Args...)...)
	}
	return passed
}

// run runs a program in a new cgroup, and then kills every process that is left
// there.
func run(j job.Job, out io.Writer, dir string, args []string) error {
	uid, name, home := 0, "root", "/root"
	if j.Nobody {
		uid, name, home = nobody, "nobody", "/home/nobody"
	}
	group, err := delegate(uid)
	if err != nil {
		return err
	}
	defer group.Close()

	// The margin lets a test binary's own timeout print its stacks.
	ctx, cancel := context.WithTimeout(context.Background(), j.Timeout+20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append([]string{
		"PATH=" + systemPath, "HOME=" + home, "USER=" + name, "LANG=C.UTF-8",
		"SANDBOX_LAB=1", "SANDBOX_TEST_MAY_LACK=" + strings.Join(j.Lacks, ","),
	}, j.Env...)
	cmd.Stdout = struct{ io.Writer }{out} // a pipe, as under go test, not the port itself
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = 5 * time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:      true,
		Credential:  &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)},
		UseCgroupFD: true,
		CgroupFD:    int(group.Fd()),
	}
	err = cmd.Run()
	if ctx.Err() != nil {
		err = fmt.Errorf("killed: ran longer than %v", j.Timeout)
	}
	return errors.Join(err, os.WriteFile(group.Name()+"/cgroup.kill", []byte("1"), 0))
}

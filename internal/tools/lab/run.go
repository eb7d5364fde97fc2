//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// runAll boots the guests, as many at a time as the host has cores, and prepares each
// while those before it run. With a single guest, output is shown as it comes. With
// several, each guest's output is held back until that guest ends.
func runAll(ctx context.Context, boots []config) error {
	syscall.Umask(0o022) // the user "nobody" must be able to read the staged files
	if err := checkTools(boots); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "sandbox-lab-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	var (
		wg      sync.WaitGroup
		mu      sync.Mutex
		failed  bool
		recap   string
		summary = make([]string, len(boots))
		stages  = map[string]*stage{} // by architecture
		cores   = make(chan struct{}, runtime.GOMAXPROCS(0))
	)
	for i, c := range boots {
		m := &machine{config: c, stage: stages[c.arch()], dir: filepath.Join(scratch, strconv.Itoa(i))}
		if err = m.prepare(ctx, filepath.Join(scratch, c.arch())); err != nil {
			err = fmt.Errorf("%v: %w", c, err)
			break // the guests that have started still report
		}
		stages[c.arch()] = m.stage
		cores <- struct{}{}
		wg.Go(func() {
			defer func() { <-cores }()
			var held bytes.Buffer
			var out io.Writer = &held
			if len(boots) == 1 {
				out = io.MultiWriter(&held, os.Stdout)
			}
			fmt.Fprintf(out, "=== LAB   %v\n%s", m.config, strings.Join(m.broken, ""))
			start, word := time.Now(), "ok  "
			passed, err := m.boot(ctx, out)
			if err != nil {
				fmt.Fprintln(out, "lab:", err)
			}
			mu.Lock()
			defer mu.Unlock()
			if !passed || len(m.broken) > 0 {
				failed, word = true, "FAIL"
				recap += fmt.Sprintf("=== LAB   what failed on %v\n%s", m.config, failures(held.String()))
			}
			summary[i] = fmt.Sprintf("%s\tlab: %v\t%.0fs\n", word, m.config, time.Since(start).Seconds())
			if len(boots) > 1 {
				_, _ = held.WriteTo(os.Stdout)
			}
		})
	}
	wg.Wait()
	fmt.Print(strings.Join(summary, ""), recap)
	if err == nil && failed {
		return errFailed
	}
	return err
}

// These are the scripts that the guest's PID 1, a shell, runs. The "exit" in
// plainInit keeps the shell from executing the runner in its own place, so it
// remains to reap orphans.
const (
	plainInit   = "/lab/guest\nexit\n"
	systemdInit = `cat >/etc/systemd/system/lab.service <<END
[Unit]
Wants=dbus.service systemd-logind.service systemd-user-sessions.service
After=dbus.service systemd-logind.service systemd-user-sessions.service
FailureAction=poweroff-immediate
[Service]
ExecStart=/lab/guest
StandardOutput=journal+console
END
exec /lib/systemd/systemd --unit=lab.service
`
)

// prepare gets all that the boot needs. If the machine has no stage yet, it makes one
// in stageDir.
func (m *machine) prepare(ctx context.Context, stageDir string) error {
	m.job = job.Job{
		Args: append([]string{
			"-test.v", "-test.paniconexit0", "-test.run=" + m.run, "-test.skip=" + m.skip,
			"-test.short=" + strconv.FormatBool(m.short), "-test.timeout=" + m.timeout.String(),
		}, m.testArgs...),
		Timeout: m.timeout,
		Nobody:  m.user == "nobody",
		KVM:     m.kvm,
		Systemd: m.host == "systemd",
		Env:     append([]string{"SANDBOX_LAB_HOST=" + m.host, job.ToolsVar + "=" + job.Tools}, m.env...),
		Sysctls: slices.Concat(hosts[m.host].sysctls, m.sysctls),
		Script:  m.script,
	}
	local := hosts[m.host].local
	// Downloading and unpacking leave a core free for the compiler.
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.fillStage(groupCtx, stageDir) })
	if !local {
		group.Go(func() (err error) { m.root, err = m.rootDisk(groupCtx); return err })
		group.Go(func() (err error) { m.kernel, err = fetchKernel(groupCtx, m.config.kernel); return err })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	m.job.Lacks = m.mayLack(m.root)
	if local {
		return nil
	}
	return m.makeDisks(ctx)
}

// fillStage stages the boot's tests, files and tools.
func (m *machine) fillStage(ctx context.Context, dir string) (err error) {
	if m.stage == nil {
		if m.stage, err = newStage(ctx, dir, m.arch()); err != nil {
			return err
		}
	}
	if m.job.Tests, m.broken, err = m.stage.tests(ctx, m.packages, m.omit); err != nil {
		return err
	}
	if m.job.Files, err = m.stage.files(ctx, m.config); err != nil {
		return err
	}
	return m.stage.provide(ctx, hosts[m.host].tools)
}

// makeDisks makes the disks that belong to this boot alone: the job's disk and the
// swap.
func (m *machine) makeDisks(ctx context.Context) error {
	s, j := m.stage, m.job
	spec, err := json.Marshal(j)
	if err != nil {
		return err
	}
	init := plainInit
	if j.Systemd {
		init = systemdInit
	}
	for path, text := range map[string]string{s.path(job.Spec): string(spec), s.path(job.Dir + "/init"): init, m.file("swap"): ""} {
		if err := writeFile(path, text, 0o644); err != nil {
			return err
		}
	}
	// The guest gets swap so that a memory limit that forgets to cover swap fails its
	// test.
	if err := os.Truncate(m.file("swap"), 1<<30); err != nil {
		return err
	}
	return makeDisk(ctx, m.file("disk"), s.dir, 16)
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbox/sandbox"
)

const (
	systemPath   = "/usr/bin:/bin"
	suiteTimeout = 5 * time.Minute
	// reruns is how many more times a difference must appear before it counts. Some
	// upstream tests depend on timing and fail by chance.
	reruns = 2
)

type bench struct{ dir, goroot string }

func compareAll(dir, goroot string) error {
	suites, err := chosenSuites()
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(3) // the suites mostly sleep
	var unintended atomic.Int64
	for _, s := range suites {
		group.Go(func() error {
			var report strings.Builder
			n, err := bench{dir, goroot}.compare(s, &report)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			fmt.Print(report.String())
			unintended.Add(int64(n))
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if n := unintended.Load(); n > 0 {
		return fmt.Errorf("%d differences are not listed as intended", n)
	}
	return nil
}

// compare reports on one suite, and returns its number of unintended differences.
func (b bench) compare(s suite, report *strings.Builder) (int, error) {
	started := time.Now()
	outside, inside, err := b.runBoth(s)
	if err != nil {
		return 0, err
	}
	passed := 0
	for name, o := range outside {
		if name != wholeSuite && o.status == "PASS" {
			passed++
		}
	}
	if end := outside[wholeSuite]; passed == 0 || end.status != "PASS" {
		return 0, fmt.Errorf("outside, %d tests passed and the suite's end is %s\n%s", passed, end.status, tail(end.log))
	}

	var details strings.Builder
	line := func(name, note string) {
		fmt.Fprintf(&details, "    %s: %s outside, %s inside: %s\n", name, cmp.Or(outside[name].status, "absent"), cmp.Or(inside[name].status, "absent"), note)
	}
	var suspects []string
	known := 0
	for _, name := range differing(outside, inside) {
		if why := intendedFor(s.name, name); why == "" {
			suspects = append(suspects, name)
		} else {
			known++
			line(name, "intended: "+why)
		}
	}
	for i := 0; i < reruns && len(suspects) > 0; i++ {
		again, againInside, err := b.runBoth(s.narrowed(suspects))
		if err != nil {
			return 0, err
		}
		suspects = slices.DeleteFunc(suspects, func(name string) bool {
			agree := again[name].status != "" && again[name].status == againInside[name].status
			if agree {
				line(name, "unsteady: the same on a rerun")
			}
			return agree
		})
	}
	for _, name := range suspects {
		line(name, "UNINTENDED\n"+tail(cmp.Or(inside[name].log, outside[name].log)))
	}
	for _, name := range slices.Sorted(maps.Keys(outside)) {
		if *verbose && outside[name].status == "FAIL" && inside[name].status == "FAIL" {
			line(name, "\n"+tail(outside[name].log))
		}
	}
	fmt.Fprintf(report, "%-38s %4d tests, %4d pass outside, %3d differ as intended, %d otherwise (%v)\n%s",
		s.name, len(outside)-1, passed, known, len(suspects), time.Since(started).Round(time.Second), &details)
	return len(suspects), nil
}

func tail(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	return "        " + strings.Join(lines[max(0, len(lines)-8):], "\n        ")
}

func (b bench) runBoth(s suite) (outside, inside map[string]outcome, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), suiteTimeout)
	defer cancel()
	var halves sync.WaitGroup
	var outsideErr error
	halves.Go(func() { outside, outsideErr = b.runOutside(ctx, s) })
	inside, err = b.runInside(ctx, s)
	halves.Wait()
	return outside, inside, cmp.Or(err, outsideErr)
}

func (b bench) runOutside(ctx context.Context, s suite) (map[string]outcome, error) {
	home, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return nil, err
	}
	args, dir := s.command(b.dir+"/bin", b.goroot)
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = []string{"PATH=" + systemPath, "HOME=" + home, "LANG=C.UTF-8"}
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = cmp.Or(dir, home), &out, &out, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // no controlling terminal, as inside a sandbox
	if err := cmd.Run(); cmd.ProcessState == nil {
		return nil, err
	}
	return parse(out.String()), nil
}

func (b bench) runInside(ctx context.Context, s suite) (map[string]outcome, error) {
	workspace, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return nil, err
	}
	sb, err := sandbox.New(sandbox.WithWorkspace(workspace), sandbox.WithReadOnly(b.dir+"/bin", b.goroot))
	if err != nil {
		return nil, err
	}
	defer sb.Close()
	args, dir := s.command(b.dir+"/bin", b.goroot)
	var out bytes.Buffer
	if res, err := sb.Run(ctx, sandbox.Cmd{Args: args, Dir: dir, Stdout: &out, MergeOutput: true}); res == nil {
		return nil, err
	}
	return parse(out.String()), nil
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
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

type bench struct {
	dir, goroot string
	setUp       setUp
	outside     *sync.Map // suite → its outcomes, which serve every set-up
}

// tally counts tests.
type tally struct{ all, intended, unintended int }

func compareAll(dir, goroot string) error {
	suites, errSuites := chosenSuites()
	setUps, errSetUps := chosenSetUps()
	if err := cmp.Or(errSuites, errSetUps); err != nil {
		return err
	}
	var errs []error
	outside := new(sync.Map)
	for _, setUp := range setUps {
		fmt.Printf("== %s\n", setUp.name)
		if err := (bench{dir, goroot, setUp, outside}).compareEach(suites); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", setUp.name, err))
		}
	}
	return errors.Join(errs...)
}

func (b bench) compareEach(suites []suite) error {
	var group errgroup.Group
	group.SetLimit(3) // the suites mostly sleep
	var mu sync.Mutex
	var sum tally
	for _, s := range suites {
		group.Go(func() error {
			var report strings.Builder
			n, err := b.compare(s, &report)
			if err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			fmt.Print(report.String())
			sum = tally{sum.all + n.all, sum.intended + n.intended, sum.unintended + n.unintended}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Printf("%s: %d of %d tests differ\n", b.setUp.name, sum.intended+sum.unintended, sum.all)
	switch {
	case sum.unintended > 0:
		return fmt.Errorf("%d differences are not listed as intended", sum.unintended)
	case sum.intended > maxIntended:
		return fmt.Errorf("%d tests differ, and the limit is %d", sum.intended, maxIntended)
	}
	return nil
}

// compare reports on one suite.
func (b bench) compare(s suite, report *strings.Builder) (tally, error) {
	started := time.Now()
	outside, inside, err := b.runFirst(s)
	if err != nil {
		return tally{}, err
	}
	passed := 0
	for name, o := range outside {
		if name != wholeSuite && o.status == "PASS" {
			passed++
		}
	}
	if end := outside[wholeSuite]; passed == 0 || end.status != "PASS" {
		return tally{}, fmt.Errorf("outside, %d tests passed and the suite's end is %s\n%s", passed, end.status, tail(end.log))
	}

	var details strings.Builder
	line := func(name, note string) {
		fmt.Fprintf(&details, "    %s: %s outside, %s inside: %s\n", name, cmp.Or(outside[name].status, "absent"), cmp.Or(inside[name].status, "absent"), note)
	}
	var suspects []string
	known := 0
	for _, name := range differing(outside, inside) {
		if why := intendedFor(b.setUp.name, s.name, name); why == "" {
			suspects = append(suspects, name)
		} else {
			known++
			line(name, "intended: "+why)
		}
	}
	for i := 0; i < reruns && len(suspects) > 0; i++ {
		again, againInside, err := b.runBoth(s.narrowed(suspects))
		if err != nil {
			return tally{}, err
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
	return tally{len(outside) - 1, known, len(suspects)}, nil
}

func tail(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	return "        " + strings.Join(lines[max(0, len(lines)-8):], "\n        ")
}

// runFirst is runBoth, but runs a suite outside only for the first set-up.
func (b bench) runFirst(s suite) (outside, inside map[string]outcome, err error) {
	known, ok := b.outside.Load(s)
	if !ok {
		if outside, inside, err = b.runBoth(s); err == nil {
			b.outside.Store(s, outside)
		}
		return outside, inside, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), suiteTimeout)
	defer cancel()
	inside, err = b.runInside(ctx, s)
	return known.(map[string]outcome), inside, err
}

func (b bench) runBoth(s suite) (outside, inside map[string]outcome, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), suiteTimeout)
	defer cancel()
	var halves sync.WaitGroup
	var outsideErr error
	halves.Go(func() { outside, outsideErr = b.runOutside(ctx, s) })
	if b.setUp.sharesHost {
		halves.Wait()
	}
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
	sb, err := sandbox.New(append([]sandbox.Option{sandbox.WithWorkspace(workspace), sandbox.WithReadOnly(b.dir+"/bin", b.goroot)}, b.setUp.options...)...)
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

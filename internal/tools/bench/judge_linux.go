package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
)

// rallyVar makes this program one side of an exchange: "serve" or "return".
const rallyVar = "BENCH_RALLY"

const roundTrips = 20_000

func init() {
	suites["judge"] = func() error { return errors.Join(benchRoundTrips(), benchOverrun()) }
	if side := os.Getenv(rallyVar); side != "" {
		if err := rally(side == "serve"); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func rally(serves bool) error {
	ball := []byte("1\n")
	first, second := syscall.Read, syscall.Write
	in, out := 0, 1
	if serves {
		first, second, in, out = second, first, out, in
	}
	for range roundTrips {
		n, errFirst := first(in, ball)
		m, errSecond := second(out, ball)
		if n != len(ball) || m != len(ball) {
			return errors.Join(errors.New("the other side has left"), errFirst, errSecond)
		}
	}
	return nil
}

// joinedPair starts both sides with start, and waits for them.
func joinedPair(start func(side string, in, out *os.File) (wait func() error, err error)) error {
	r1, w1, err1 := os.Pipe()
	r2, w2, err2 := os.Pipe()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	waitServer, errServer := start("serve", r1, w2)
	waitReturner, errReturner := start("return", r2, w1)
	if err := errors.Join(errServer, errReturner, r1.Close(), w1.Close(), r2.Close(), w2.Close()); err != nil {
		return err
	}
	return errors.Join(waitServer(), waitReturner())
}

// benchRoundTrips includes the opening of a sandbox for each side.
func benchRoundTrips() error {
	ctx := context.Background()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	sb, err := sandbox.New(sandbox.WithReadOnly(self), sandbox.WithCommandLimits(sandbox.Limits{CPUTime: 10 * time.Second}))
	if err != nil {
		return err
	}
	defer sb.Close()
	outside := func(side string, in, out *os.File) (func() error, error) {
		cmd := exec.Command(self)
		cmd.Env, cmd.Stdin, cmd.Stdout = []string{rallyVar + "=" + side}, in, out
		return cmd.Wait, cmd.Start()
	}
	var sessions []*sandbox.Session
	closeSessions := func() (err error) {
		for _, s := range sessions {
			err = errors.Join(err, s.Close())
		}
		sessions = nil
		return err
	}
	inside := func(side string, in, out *os.File) (func() error, error) {
		s, err := sb.Open(ctx)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, s)
		p, err := s.Start(ctx, sandbox.Cmd{Args: []string{self}, Env: []string{rallyVar + "=" + side}, Stdin: in, Stdout: out})
		return func() error {
			res, err := p.Wait()
			return errors.Join(err, res.Err())
		}, err
	}
	const direct, sandboxed = "20,000 round trips under os/exec", "20,000 round trips between sandboxes"
	t, err := racePrepared(15, map[string]func() error{direct: closeSessions, sandboxed: closeSessions},
		contender{direct, func() error { return joinedPair(outside) }},
		contender{sandboxed, func() error { return joinedPair(inside) }},
	)
	if err == nil {
		t.ratio(sandboxed, direct, 1.2)
	}
	return err
}

// benchOverrun reports the most that any run has used beyond its limit.
func benchOverrun() error {
	const limit, spin = 200 * time.Millisecond, "while :; do :; done"
	for _, way := range []struct {
		name   string
		option sandbox.Option
	}{
		{"with a cgroup", sandbox.WithCgroup(cgroup.Limits{PIDs: 64})},
		{"without a cgroup", sandbox.Without(sandbox.Cgroup)},
	} {
		sb, err := sandbox.New(way.option, sandbox.WithCommandLimits(sandbox.Limits{CPUTime: limit}))
		if errors.Is(err, sandbox.ErrUnsupported) {
			fmt.Printf("  no overrun %s: %v\n", way.name, err)
			continue
		}
		if err != nil {
			return err
		}
		defer sb.Close()
		for _, load := range [][2]string{
			{"one process", spin},
			{"eight processes", "for i in 1 2 3 4 5 6 7 8; do " + spin + " & done; wait"},
			{"short processes", "while :; do /bin/true; done"},
		} {
			var overruns []float64
			for range 11 {
				res, err := sb.Run(context.Background(), sandbox.Command("sh", "-c", load[1]))
				if err != nil {
					return err
				}
				if res.Reason != sandbox.CPUTimeExceeded {
					return fmt.Errorf("%s %s ended as %s", load[0], way.name, res.Reason)
				}
				overruns = append(overruns, (res.Usage.CPUTime-limit).Seconds()*1000)
			}
			slices.Sort(overruns)
			atMost(fmt.Sprintf("ms of CPU over the limit at worst, %s %s (median %.1f)", load[0], way.name, overruns[len(overruns)/2]), slices.Max(overruns), 30)
		}
	}
	return nil
}

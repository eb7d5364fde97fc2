package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/helper/wire"
)

// This file has the soak's phases of single commands.

// echo runs a command whose right result is known from i.
func echo(r sandbox.Runner, i int) error {
	cmd := sandbox.Command("sh", "-c", `sleep 300 & read -r n; echo "$n"; echo "e$n" >&2; exit $((n % 100))`)
	cmd.Stdin = strings.NewReader(fmt.Sprintln(i))
	res, err := r.Run(context.Background(), cmd)
	if err != nil {
		return err
	}
	if res.Reason != sandbox.Exited || res.ExitCode != i%100 || string(res.Stdout) != fmt.Sprintln(i) || string(res.Stderr) != fmt.Sprintf("e%d\n", i) {
		return fmt.Errorf("%w for %d: %+v", errWrongResult, i, res)
	}
	return nil
}

var errWrongResult = errors.New("wrong result")

func endless() sandbox.Cmd { return sandbox.Command("sh", "-c", "setsid sleep 300 & sleep 300") }

func oneRun(r sandbox.Runner, i int) error {
	switch soon := time.Millisecond + rand.N(200*time.Millisecond); rand.N(4) {
	case 0:
		ctx, cancel := context.WithTimeout(context.Background(), soon)
		defer cancel()
		if res, err := r.Run(ctx, endless()); !errors.Is(err, context.DeadlineExceeded) || res != nil && (res.Reason != sandbox.Canceled || res.ExitCode == 0) {
			return errors.Join(fmt.Errorf("cancel: %+v", res), err)
		}
	case 1:
		cmd := endless()
		cmd.Timeout, cmd.Grace = soon, rand.N[time.Duration](2)*soon
		if res, err := r.Run(context.Background(), cmd); err != nil || res.Reason != sandbox.TimedOut || res.ExitCode == 0 {
			return errors.Join(fmt.Errorf("timeout: %+v", res), err)
		}
	default:
		return echo(r, i)
	}
	return nil
}

func (s *soak) manyRuns(n int) error {
	const batch = 1000 // for each set of policies
	for ; n > 0; n -= batch {
		all, closeAll, err := s.several(24)
		if err != nil {
			return err
		}
		err = inParallel(64, min(n, batch), func(i int) error { return oneRun(all[i%len(all)], i) })
		err = errors.Join(err, closeAll())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) manySessions(n int) error {
	all, closeAll, err := s.several(10)
	if err != nil {
		return err
	}
	sessions := make([]*sandbox.Session, n)
	err = inParallel(64, n, func(i int) (err error) {
		sessions[i], err = all[i%len(all)].Open(context.Background())
		return err
	})
	for round := 0; round < 2 && err == nil; round++ {
		err = inParallel(64, n, func(i int) error { return oneRun(sessions[i], i) })
	}
	// These leave no process behind, so a session can take any number of them.
	if j := (soakJob{ctx: context.Background()}); err == nil {
		err = inParallel(64, n*soakSize(1, 50), func(i int) error {
			return j.expect(sessions[i%n], fmt.Sprint(i), sandbox.Command("echo", fmt.Sprint(i)))
		})
	}
	return errors.Join(err, closeAll())
}

// disturbed runs commands while disturb acts on their sandbox. Each command must
// give the right result, or an error that allowed accepts.
func (s *soak) disturbed(n int, allowed func(error) bool, disturb func(*sandbox.Sandbox, *sandbox.Session), after func(*sandbox.Sandbox) error) error {
	for range n {
		sb, err := s.random()
		if err != nil {
			return err
		}
		session, err := sb.Open(context.Background())
		if err != nil {
			return err
		}
		err = inParallel(9, 9, func(i int) error {
			time.Sleep(rand.N(20 * time.Millisecond))
			if i == 0 {
				disturb(sb, session)
			} else if err := echo([]sandbox.Runner{sb, session}[i%2], i); err != nil && !allowed(err) {
				return err
			}
			return nil
		})
		err = errors.Join(err, after(sb), sb.Close())
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) racingCloses(n int) error {
	return s.disturbed(n,
		func(err error) bool { return errors.Is(err, sandbox.ErrClosed) },
		func(sb *sandbox.Sandbox, session *sandbox.Session) {
			if coin() {
				_ = session.Close()
			}
			_ = sb.Close()
		},
		func(*sandbox.Sandbox) error { return nil })
}

func (s *soak) killedHelpers(n int) error {
	return s.disturbed(n,
		func(err error) bool { return !errors.Is(err, errWrongResult) },
		func(*sandbox.Sandbox, *sandbox.Session) {
			for _, pid := range children() {
				if coin() {
					killHelper(pid)
				}
			}
		},
		func(sb *sandbox.Sandbox) error {
			time.Sleep(50 * time.Millisecond) // lets the kill of a pooled helper take effect
			return echo(sb, 7)
		})
}

// killHelper kills a child of this process, if that is a helper or the forker. Of a warden it kills
// the helper.
func killHelper(pid int) {
	// The process is checked after its pidfd is opened, in case its id was reused.
	parent := os.Getpid()
	if roleOf(pid) == wire.ArgWarden {
		parent = pid
		_, _ = fmt.Sscan(hostFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)), &pid)
	}
	p, _ := os.FindProcess(pid)
	if name := roleOf(pid); (name == wire.ArgHelper || name == wire.ArgForker) && parentOf(fmt.Sprint(pid)) == parent {
		_ = p.Signal(syscall.SIGKILL)
	}
	_ = p.Release()
}

func (s *soak) killedCallers(n int) error {
	mark := marker()
	for i := range n {
		caller := roleOnHost("caller", modes[i%2].name, s.work, s.state)
		caller.Env = append(caller.Env, "SCRIPT=setsid sleep "+mark+" & sleep "+mark)
		if err := caller.Start(); err != nil {
			return err
		}
		time.Sleep(rand.N(60 * time.Millisecond))
		_, _ = caller.Process.Kill(), caller.Wait()
	}
	for len(hostProcesses(mark)) > 0 {
		time.Sleep(10 * time.Millisecond)
	}
	// The next process to open a sandbox must remove what the killed callers left.
	next := roleOnHost("caller", "", s.work, s.state)
	next.Env = append(next.Env, "SCRIPT=true")
	return next.Run()
}

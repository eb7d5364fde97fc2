package e2e

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestSandboxCloseEndsABlockedRun(t *testing.T) {
	testenv.Slow(t)
	sb := newSandbox(t)
	out, blocked := testbox.BlockedWriter(t)
	go func() {
		<-blocked
		_ = sb.Close()
	}()
	err := testbox.Returns(t, func() error {
		_, err := sb.Run(t.Context(), sandbox.Cmd{Args: []string{"yes"}, Stdout: out})
		return err
	})
	if !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestWrapEndsWhileNobodyReads(t *testing.T) {
	testenv.Slow(t)
	tests := map[string]func(*testing.T){}
	for name, end := range map[string]func(*sandbox.Sandbox, *exec.Cmd) error{
		"TERM":  func(_ *sandbox.Sandbox, cmd *exec.Cmd) error { return cmd.Process.Signal(syscall.SIGTERM) },
		"INT":   func(_ *sandbox.Sandbox, cmd *exec.Cmd) error { return cmd.Process.Signal(syscall.SIGINT) },
		"Close": func(sb *sandbox.Sandbox, _ *exec.Cmd) error { return sb.Close() },
	} {
		tests[name] = func(t *testing.T) {
			sb := newSandbox(t)
			u := execUse{T: t, wrap: sb.Wrap}
			cmd := u.sh(`exec yes`)
			u.await(cmd)
			time.Sleep(100 * time.Millisecond) // for the pipes to fill
			u.must(testbox.Returns(t, func() error { return end(sb, cmd) }))
			if err := testbox.Returns(t, cmd.Wait); err == nil || !strings.HasPrefix(err.Error(), "signal: ") {
				t.Errorf("got %v", err)
			}
		}
	}
	tests["stopped"] = func(t *testing.T) {
		u := execUse{T: t, wrap: newSandbox(t).Wrap}
		cmd := u.sh(`trap 'exit 7' TERM; sh -c 'kill -STOP $PPID; echo ready'; sleep 300`)
		u.await(cmd)
		u.must(cmd.Process.Signal(syscall.SIGTERM))
		if err := testbox.Returns(t, cmd.Wait); cmd.ProcessState.ExitCode() != 7 {
			t.Errorf("got %v", err)
		}
	}
	testbox.Together(t, tests)
}

func TestCopyInDoesNotWaitForAFIFO(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s := openSession(t, newSandbox(t))
	for _, name := range []string{"file", "dir"} {
		top := makeTree(t, map[string]string{"src/file": "x", "src/dir/": ""})
		swapped, fifo := top+"/src/"+name, top+"/fifo"
		if err := unix.Mkfifo(fifo, 0o644); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var swapper sync.WaitGroup
		swapper.Go(func() {
			for ctx.Err() == nil {
				_ = unix.Renameat2(unix.AT_FDCWD, swapped, unix.AT_FDCWD, fifo, unix.RENAME_EXCHANGE)
			}
		})
		_ = testbox.Returns(t, func() error {
			for range 100 {
				_ = s.CopyIn(ctx, top+"/src", "copy") // it fails whenever it meets the FIFO
				_ = s.CopyIn(ctx, swapped, "copy/"+name)
			}
			return nil
		})
		cancel()
		swapper.Wait()
	}
}

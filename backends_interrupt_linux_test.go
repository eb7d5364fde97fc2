package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// eachLocalBackend gives a test the backends whose workspace is a host directory.
func eachLocalBackend(t *testing.T, test func(*testing.T, *sandbox.Sandbox)) {
	t.Run("native", func(t *testing.T) { test(t, testbox.New(t, sandbox.WithWorkspace(testbox.MakeTree(t, nil)))) })
	t.Run("unconfined", func(t *testing.T) { test(t, newUnconfined(t)) })
	t.Run("guest protocol", func(t *testing.T) {
		sb, _ := newOverProtocol(t)
		test(t, sb)
	})
}

func TestLongCopyIsInterrupted(t *testing.T) {
	testenv.Heavy(t)
	const size = 1 << 30
	src := testbox.MakeTree(t, map[string]string{"long": ""}) + "/long"
	// A copy would skip a hole, but it reads the zeros of allocated blocks.
	f, err := os.OpenFile(src, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(unix.Fallocate(int(f.Fd()), 0, 0, size), f.Close()); err != nil {
		t.Fatal(err)
	}
	eachLocalBackend(t, func(t *testing.T, sb *sandbox.Sandbox) {
		for i, want := range []error{context.Canceled, sandbox.ErrClosed} {
			s := testbox.Open(t, sb)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			dst := fmt.Sprint(s.Workdir(), "/copy", i)
			copied := func() int64 {
				var info unix.Stat_t
				_ = unix.Stat(dst, &info)
				return info.Size
			}
			result := make(chan error)
			go func() { result <- s.CopyIn(ctx, src, dst) }()
			testbox.Eventually(t, "the copy has begun", func() bool { return copied() > 0 })
			if i == 0 {
				cancel()
			} else {
				_ = s.Close()
			}
			if err := <-result; !errors.Is(err, want) || copied() == size {
				t.Errorf("after %d bytes: %v, want %v", copied(), err, want)
			}
			_ = os.Remove(dst)
		}
	})
}

func TestFileCallsObeyAnEndedContext(t *testing.T) {
	eachLocalBackend(t, func(t *testing.T, sb *sandbox.Sandbox) {
		s := testbox.Open(t, sb)
		testbox.Output(t, s, `echo old >f`)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for name, call := range testbox.FileCalls(s, testbox.MakeTree(t, nil)) {
			if err := call(ctx); !errors.Is(err, context.Canceled) {
				t.Errorf("%s: %v", name, err)
			}
		}
		testbox.WantOutput(t, s, "old", `cat f`)
	})
}

func TestCloseEndsADial(t *testing.T) {
	testenv.Slow(t)
	// A listener with a full backlog leaves further connections unanswered.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	bound, _ := unix.Getsockname(fd)
	address := fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
	for _, sb := range []*sandbox.Sandbox{testbox.New(t, sandbox.WithHostNetwork()), newUnconfined(t)} {
		s := testbox.Open(t, sb)
		time.AfterFunc(300*time.Millisecond, func() { _ = s.Close() })
		err := testbox.Returns(t, func() error {
			for {
				conn, err := s.Dial(t.Context(), "tcp", address)
				if err != nil {
					return err
				}
				defer conn.Close()
			}
		})
		if !errors.Is(err, sandbox.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}

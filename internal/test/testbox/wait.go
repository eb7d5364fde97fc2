package testbox

import (
	"bytes"
	"io"
	"sync"
	"testing"
	"time"
)

// Patience bounds a wait, so that a hang fails the test. It is far longer than
// anything should take, even on an emulated processor.
const Patience = 5 * time.Minute

// WriterFunc makes an io.Writer of a function.
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }

// Eventually polls until holds returns true, and fails the test after a minute.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// Returns gives the error of call, and fails the test if call hangs.
func Returns(t *testing.T, call func() error) error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-time.After(Patience):
		t.Fatal("the call hangs")
		return nil
	}
}

// AwaitClosed waits until c is closed, and fails the test if it never is.
func AwaitClosed(t *testing.T, c <-chan struct{}) {
	t.Helper()
	_ = Returns(t, func() error {
		<-c
		return nil
	})
}

// BlockedWriter returns a writer that blocks until the test ends, and a channel
// that is closed when the first Write begins. The test fails if the caller of Write
// reuses the buffer while Write is blocked.
func BlockedWriter(t *testing.T) (io.Writer, <-chan struct{}) {
	entered, release := make(chan struct{}), make(chan struct{})
	var given, copied []byte
	t.Cleanup(func() {
		select {
		case <-entered:
			if !bytes.Equal(given, copied) {
				t.Error("the bytes of a Write changed while it ran")
			}
		default:
		}
		close(release)
	})
	enter := sync.OnceFunc(func() { close(entered) })
	return WriterFunc(func(p []byte) (int, error) {
		select {
		case <-entered:
		default:
			given, copied = p, bytes.Clone(p)
		}
		enter()
		<-release
		return len(p), nil
	}), entered
}

// Together runs subtests at the same time, and waits for them. It suits tests that
// mostly wait: unlike t.Parallel, it is not limited by the number of processors.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

package main

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// stallTimeout is how long a write may block once the program is shutting down.
const stallTimeout = time.Second

// shuttingDown is closed once a timeout or a signal has asked this program to end.
// Until then a write to a full pipe blocks for as long as it takes, as in any
// program.
var (
	shuttingDown  = make(chan struct{})
	beginShutdown = sync.OnceFunc(func() { close(shuttingDown) })
)

// The program's own output goes through these.
var ownStdout, ownStderr = &console{file: os.Stdout}, &console{file: os.Stderr}

// console wraps a standard stream, so that a pipe that nobody reads cannot keep the
// program from shutting down.
type console struct {
	file    *os.File
	stalled atomic.Bool
}

func (c *console) Write(p []byte) (written int, err error) {
	// Write in parts, so that stallTimeout applies to each and a slow reader is not
	// mistaken for a stuck one.
	const part = 16 << 10
	for written < len(p) && err == nil {
		var n int
		n, err = c.writePart(p[written:min(written+part, len(p))])
		written += n
	}
	return written, err
}

func (c *console) writePart(p []byte) (int, error) {
	if !c.stalled.Load() {
		var n int
		var err error
		done := make(chan struct{})
		own := bytes.Clone(p) // the write may outlive this call
		go func() {
			defer close(done)
			n, err = c.file.Write(own)
		}()
		finished := awaitReader(done)
		if finished {
			return n, err
		}
		c.stalled.Store(true)
	}
	return 0, fmt.Errorf("write %s: nobody reads it", c.file.Name())
}

// awaitReader waits for done. It returns false if the program is shutting down and
// done stays open for stallTimeout.
func awaitReader(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-shuttingDown:
	}
	select {
	case <-done:
		return true
	case <-time.After(stallTimeout):
		return false
	}
}

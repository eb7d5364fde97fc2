package main

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// stallPatience is how long a reader may keep this program waiting once it is
// impatient.
const stallPatience = time.Second

// impatient is closed once a timeout or a signal has asked for this program's
// end. Until then it waits for its readers as any program does.
var (
	impatient    = make(chan struct{})
	losePatience = sync.OnceFunc(func() { close(impatient) })
)

// The program's own output goes through these.
var ownStdout, ownStderr = &console{file: os.Stdout}, &console{file: os.Stderr}

// console is a standard stream whose reader cannot keep an impatient program alive.
type console struct {
	file    *os.File
	stalled atomic.Bool
}

func (c *console) Write(p []byte) (written int, err error) {
	// In parts, so that a slow reader is not taken for an absent one.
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
		if awaitReader(done) {
			return n, err
		}
		c.stalled.Store(true)
	}
	return 0, fmt.Errorf("write %s: nobody reads it", c.file.Name())
}

// awaitReader reports whether done was closed before patience ran out.
func awaitReader(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-impatient:
	}
	select {
	case <-done:
		return true
	case <-time.After(stallPatience):
		return false
	}
}

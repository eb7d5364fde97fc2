package unconfined

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

// Not every system can tell how much a pipe holds, or interrupt a read of one. So
// after the command's exit, a background child that holds the pipe is told from
// the command's last output by these bounds.
const (
	// pipeDelay is the wait for more output. The writer's own time does not count.
	pipeDelay = 200 * time.Millisecond
	// maxAfterExit is more than a pipe and a buffer hold.
	maxAfterExit = 2 << 20

	bufferSize = 64 << 10
)

// output copies from a pipe to a writer.
type output struct {
	to     io.Writer
	from   *os.File
	chunks chan []byte // closed at the pipe's end
	done   chan struct{}
	err    error
}

// copyOutput copies until the end of the pipe, or until soon after exited is closed.
func copyOutput(to io.Writer, from *os.File, exited <-chan struct{}) *output {
	o := &output{to: to, from: from, chunks: make(chan []byte), done: make(chan struct{})}
	go o.read()
	go func() {
		o.err = o.deliver(exited)
		close(o.done)
		if o.err != nil {
			_ = from.Close() // so that the command's own writes fail
		}
		for range o.chunks { // a background child must be able to go on writing
		}
	}()
	return o
}

// read fills one buffer while the other is being written.
func (o *output) read() {
	defer close(o.chunks)
	defer o.from.Close()
	buf, other := make([]byte, bufferSize), make([]byte, bufferSize)
	for {
		n, err := o.from.Read(buf)
		if err != nil {
			return
		}
		o.chunks <- buf[:n]
		buf, other = other, buf
	}
}

func (o *output) deliver(exited <-chan struct{}) error {
	for {
		select {
		case chunk, open := <-o.chunks:
			if !open {
				return nil
			}
			if _, err := o.to.Write(chunk); err != nil {
				return err
			}
		case <-exited:
			return o.deliverRest()
		}
	}
}

func (o *output) deliverRest() error {
	for size, wait := 0, pipeDelay; size < maxAfterExit && wait > 0; {
		began := time.Now()
		select {
		case chunk, open := <-o.chunks:
			if !open {
				return nil
			}
			size, wait = size+len(chunk), wait-time.Since(began)
			if _, err := o.to.Write(chunk); err != nil {
				return err
			}
		case <-time.After(wait):
			return nil
		}
	}
	return nil
}

// wait returns once the output is delivered or its writer is abandoned.
func (o *output) wait() error {
	select {
	case <-o.done:
	case <-backend.Abandoned(o.to):
		_ = o.from.Close()
		return nil
	}
	if o.err == nil || errors.Is(o.err, backend.ErrAbandoned) || errors.Is(o.err, backend.ErrNoReader) {
		return nil
	}
	return fmt.Errorf("write the command's output: %w", o.err)
}

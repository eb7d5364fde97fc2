package proto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// Dialer makes a new connection to the guest.
type Dialer func(ctx context.Context) (net.Conn, error)

// Client is the host's side of the protocol. Once Open has succeeded it is a
// backend.Session.
type Client struct {
	dial     Dialer
	patience time.Duration
	explain  func(error) error

	life    context.Context // ends when the guest is no longer used; its cause says why
	end     context.CancelCauseFunc
	version int       // the guest's, once Hello has returned
	policy  spec.Spec // of the open session
	workdir string
	home    home
	lastID  atomic.Uint64 // of a process
	calls   openCalls

	collector collector
}

// NewClient returns a client for one guest. The client gives up on a guest that
// takes longer than patience over something that should be immediate. explain adds
// what the caller knows, such as the console's last lines, to the error for a
// broken connection.
func NewClient(dial Dialer, patience time.Duration, explain func(error) error) *Client {
	c := &Client{dial: dial, patience: patience, explain: explain, version: FirstVersion}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

// Done is closed once the client is closed or has given up on the guest.
func (c *Client) Done() <-chan struct{} { return c.life.Done() }

// Err says why Done is closed.
func (c *Client) Err() error { return context.Cause(c.life) }

// Fail gives up on the guest: all calls, running or later, return err.
func (c *Client) Fail(err error) { c.end(err) }

// Close ends all calls. Ending the guest is up to whoever started it.
func (c *Client) Close() error {
	c.end(spec.ErrClosed)
	return nil
}

// call is one request in progress.
type call struct {
	*link
	client *Client
	id     uint64 // zero for a call that is never parked
	ctx    context.Context
	detach func() bool // stops ctx from closing the connection
	forget func() bool // stops the client's end from closing it
}

// begin opens a connection and sends req. The connection is closed when ctx or the
// client ends.
func (c *Client) begin(ctx context.Context, req *request) (*call, error) {
	if err := c.interruption(ctx); err != nil {
		return nil, err
	}
	if err := checkSettings(req, c.version); err != nil {
		return nil, err
	}
	dialing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	parks := c.version >= suspendVersion && req.Op.parks()
	if parks {
		if err := c.calls.enter(dialing); err != nil {
			return nil, c.interruption(ctx)
		}
		defer c.calls.beginning.Done()
	}
	conn, err := c.dial(dialing)
	if err != nil {
		// This does not give up on the guest. Firecracker also refuses a connection
		// when it has too many, which is no reason to end the others.
		if cause := c.interruption(ctx); cause != nil {
			return nil, cause
		}
		return nil, c.explain(fmt.Errorf("connect to the guest: %w", err))
	}
	k := &call{client: c, ctx: ctx}
	if parks {
		lasting := newParkable(conn)
		k.id = c.calls.add(lasting)
		conn, req.Call = lasting, k.id
	}
	hangUp := func() { conn.Close() }
	k.link, k.detach, k.forget = newLink(conn, maxReply), context.AfterFunc(ctx, hangUp), context.AfterFunc(c.life, hangUp)
	req.Version = c.version
	// Read the time only now, since connecting may have waited for a whole boot.
	if req.Op.setsClock() {
		req.Now = time.Now().UnixNano()
	}
	if err := k.sendRequest(req); err != nil {
		k.close()
		return nil, err
	}
	return k, nil
}

// sendRequest sends req. It refuses one that is too long, because the guest would
// hang up on it.
func (k *call) sendRequest(req *request) error {
	enc, _ := codec()
	data, err := enc.Marshal(req)
	if err != nil {
		return err
	}
	if len(data) > maxRequest {
		return fmt.Errorf("the request is over %d MiB: %w", maxRequest>>20, syscall.E2BIG)
	}
	if err := k.send(kindMessage, data); err != nil {
		return k.broken(err)
	}
	return nil
}

// interruption returns the error of the client or of ctx, if either has ended.
func (c *Client) interruption(ctx context.Context) error {
	if err := c.Err(); err != nil {
		return err
	}
	return ctx.Err()
}

func (k *call) close() {
	k.detach()
	k.forget()
	k.conn.Close()
	k.client.calls.remove(k.id)
}

// outlive lets the call continue after the context that began it has ended.
func (k *call) outlive() error {
	detached := k.detach()
	if !detached {
		return k.ctx.Err()
	}
	k.ctx = context.Background()
	return nil
}

// broken returns the error for a failed connection. Unless the host itself
// interrupted the call, it also gives up on the guest.
func (k *call) broken(err error) error {
	if cause := k.client.interruption(k.ctx); cause != nil {
		return cause
	}
	if errors.Is(err, ErrProtocol) {
		err = fmt.Errorf("the guest sent nonsense: %w", err)
	} else {
		err = fmt.Errorf("lost the connection to the guest: %w", err)
	}
	k.client.Fail(k.client.explain(err))
	return k.client.Err()
}

// await returns the next reply, with the failure that it reports.
func (k *call) await() (*reply, error) {
	got, payload, err := k.receive()
	if err == nil && got != kindMessage {
		err = violation("a frame of kind %c in place of a reply", got)
	}
	if err != nil {
		return nil, k.broken(err)
	}
	r, err := decodeReply(payload)
	if err != nil {
		return nil, k.broken(err)
	}
	return r, r.Error.unpack()
}

// ask makes a call that has one request and one reply.
func (c *Client) ask(ctx context.Context, req *request) (*reply, error) {
	k, err := c.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer k.close()
	return k.await()
}

// askPromptly is ask, but gives up on a guest that does not answer in time.
func (c *Client) askPromptly(ctx context.Context, req *request) (*reply, error) {
	defer c.deadline("answer").Stop()
	return c.ask(ctx, req)
}

// rejectReply gives up on a guest whose reply could be decoded but cannot be true.
func (c *Client) rejectReply(err error) error {
	c.Fail(c.explain(fmt.Errorf("the guest sent nonsense: %w", err)))
	return c.Err()
}

// Hello reseeds the guest's random numbers and sets its clock, since every guest
// restored from one snapshot starts with the same of both. It also learns the
// guest's version, so no other call may run at the same time.
func (c *Client) Hello(ctx context.Context) error {
	r, err := c.askPromptly(ctx, &request{Op: opHello, Entropy: newEntropy()})
	if r == nil {
		return err
	}
	if err := CheckVersion(r.Version); err != nil {
		return &guestError{text: err.Error() + "; make the bundle again with `sandbox vm build`"}
	}
	c.version = r.Version
	return err
}

// Watch pings the guest until the client is done, and gives up on a guest that
// stops answering.
func (c *Client) Watch() {
	tick := time.NewTicker(c.patience / 4)
	defer tick.Stop()
	var silence *watchdog
	for {
		select {
		case <-c.Done():
			if silence != nil {
				silence.Stop()
			}
			return
		case <-tick.C:
		}
		if silence == nil {
			silence = c.deadline("answer")
		}
		_, err := c.ask(c.life, &request{Op: opPing})
		// If the host lacked a descriptor for the ping, that does not count against
		// the guest.
		if err == nil || shortage.Is(err) && !Reported(err) {
			silence.Stop()
			silence = nil
		}
	}
}

// Prepare has the guest set up the parts of a sandbox that need no files, and
// returns the status of its layers. The guest reads none of the setup's paths or
// variables, only whether there are any paths.
func (c *Client) Prepare(ctx context.Context, setup *Setup) ([]spec.LayerStatus, error) {
	r, err := c.askPromptly(ctx, &request{Op: opPrepare, Setup: setup})
	if err != nil {
		return nil, err
	}
	layers, err := unpackLayers(r.Layers)
	if err != nil {
		return nil, c.rejectReply(err)
	}
	return layers, nil
}

// Open has the guest open its one session. files writes the archive of what
// the setup grants.
func (c *Client) Open(ctx context.Context, setup *Setup, files func(io.Writer) error) error {
	c.policy = setup.Spec
	k, err := c.begin(ctx, &request{Op: opOpen, Setup: setup})
	if err != nil {
		return err
	}
	defer k.close()
	if err := k.upload(files); err != nil {
		return err
	}
	defer c.deadline("open the sandbox").Stop()
	r, err := k.await()
	if err != nil {
		return err
	}
	return c.opened(setup, r)
}

// opened takes in the reply to Open or Adopt.
func (c *Client) opened(setup *Setup, r *reply) error {
	if !path.IsAbs(r.Workdir) || len(r.Workdir) > maxPath {
		return c.rejectReply(violation("an impossible working directory"))
	}
	c.workdir = r.Workdir
	c.home.reset(setup)
	return nil
}

// Reset closes the guest's session, so that it can open another.
func (c *Client) Reset(ctx context.Context) error {
	_, err := c.askPromptly(ctx, &request{Op: opReset})
	return err
}

// Quiesce returns once the guest is idle enough for a snapshot.
func (c *Client) Quiesce(ctx context.Context) error {
	_, err := c.askPromptly(ctx, &request{Op: opQuiesce})
	return err
}

// upload streams what produce writes to the guest. An error of produce's own is
// returned as it is, and only an error of the connection gives up on the guest.
func (k *call) upload(produce func(io.Writer) error) error {
	var own error
	err := k.stream(func(w io.Writer) error {
		watched := &watchedWriter{w: w}
		err := produce(watched)
		if watched.err == nil {
			own = err
		}
		return err
	})
	if err != nil && own == nil {
		return k.broken(err)
	}
	return err
}

// watchedWriter remembers whether a write to w has failed.
type watchedWriter struct {
	w   io.Writer
	err error
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	n, err := w.w.Write(p)
	if err != nil {
		w.err = err
	}
	return n, err
}

// download makes a call and hands the guest's stream to consume. If the guest
// failed partway, the reader returns that error in place of io.EOF, so that a
// partial stream is never taken for a whole one.
func (c *Client) download(ctx context.Context, req *request, consume func(io.Reader) error) error {
	k, err := c.begin(ctx, req)
	if err != nil {
		return err
	}
	defer k.close()
	r := &downloadReader{call: k, frames: frameReader{link: k.link}}
	err = consume(r)
	if err == nil {
		// consume may have stopped before the end, as a tar reader does before the
		// padding.
		_, _ = io.CopyN(io.Discard, r, maxReply)
		if r.err == nil {
			return k.broken(violation("a stream that goes on past its end"))
		}
	}
	if r.err != nil && !errors.Is(r.err, io.EOF) {
		return r.err
	}
	return err
}

type downloadReader struct {
	call   *call
	frames frameReader
	err    error
}

func (r *downloadReader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.frames.Read(p)
	if errors.Is(err, io.EOF) {
		_, r.err = r.call.await()
		if r.err == nil {
			r.err = io.EOF
		}
	} else if err != nil {
		r.err = r.call.broken(err)
	}
	return n, r.err
}

// Export hands one of the guest's streams to consume, which has to bound and
// check it.
func (c *Client) Export(ctx context.Context, what Export, consume func(io.Reader) error) error {
	if what == ExportUnignored && c.version < 2 {
		what = ExportChanges // slower, but it includes everything that ExportUnignored would
	}
	return c.download(ctx, &request{Op: opExport, Export: what}, consume)
}

// Workdir is where commands start.
func (c *Client) Workdir() string { return c.workdir }

package proto

import (
	"context"
	"crypto/rand"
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

// Client is the host's side. Once Open has succeeded it is a backend.Session.
type Client struct {
	dial     Dialer
	patience time.Duration
	explain  func(error) error

	life    context.Context // its cause is why the guest is no longer used
	end     context.CancelCauseFunc
	version int       // the guest's, once Hello has returned
	policy  spec.Spec // of the open session
	workdir string
	home    home
	lastID  atomic.Uint64
}

// NewClient returns a client that gives up on a guest which takes longer than
// patience over something that should take no time. explain adds what the
// caller knows, such as the console's last lines, to a broken connection.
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
	ctx    context.Context
	detach func() bool // from ctx
	forget func() bool // from the client
}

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
	conn, err := c.dial(dialing)
	if err != nil {
		// Firecracker also refuses when it has too many connections, which
		// is no reason to end the others.
		if cause := c.interruption(ctx); cause != nil {
			return nil, cause
		}
		return nil, c.explain(fmt.Errorf("connect to the guest: %w", err))
	}
	hangUp := func() { conn.Close() }
	k := &call{newLink(conn, maxReply), c, ctx, context.AfterFunc(ctx, hangUp), context.AfterFunc(c.life, hangUp)}
	req.Version = c.version
	// Not before the guest answers, which may be a whole boot later. Again at
	// Open, since a pooled guest's clock drifts.
	if req.Op == opHello || req.Op == opOpen {
		req.Now = time.Now().UnixNano()
	}
	if err := k.sendRequest(req); err != nil {
		k.close()
		return nil, err
	}
	return k, nil
}

// sendRequest keeps back one that is too long, at which the guest would hang up.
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
}

// outlive frees the call from the context that began it.
func (k *call) outlive() error {
	if !k.detach() {
		return k.ctx.Err()
	}
	k.ctx = context.Background()
	return nil
}

// broken explains a failure of the connection. Unless the host caused it, the
// guest is of no further use.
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

func (c *Client) ask(ctx context.Context, req *request) (*reply, error) {
	k, err := c.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer k.close()
	return k.await()
}

// deadline gives up on the guest unless the returned timer is stopped in time.
func (c *Client) deadline(what string) *time.Timer {
	return time.AfterFunc(c.patience, func() {
		c.Fail(c.explain(fmt.Errorf("the guest hangs: it did not %s within %v", what, c.patience)))
	})
}

func (c *Client) askPromptly(ctx context.Context, req *request) (*reply, error) {
	defer c.deadline("answer").Stop()
	return c.ask(ctx, req)
}

// nonsense gives up on a guest whose reply was readable but impossible.
func (c *Client) nonsense(err error) error {
	c.Fail(c.explain(fmt.Errorf("the guest sent nonsense: %w", err)))
	return c.Err()
}

// Hello reseeds the guest's random numbers and sets its clock, and returns
// once the guest has acknowledged both. It learns the guest's version, so no
// other call may run beside it.
func (c *Client) Hello(ctx context.Context) error {
	entropy := new(Entropy)
	rand.Read(entropy[:])
	r, err := c.askPromptly(ctx, &request{Op: opHello, Entropy: entropy})
	if r == nil {
		return err
	}
	if err := CheckVersion(r.Version); err != nil {
		return &guestError{text: err.Error() + "; make the bundle again with `sandbox vm build`"}
	}
	c.version = r.Version
	return err
}

// Watch asks the guest for signs of life until the client is done.
func (c *Client) Watch() {
	tick := time.NewTicker(c.patience / 4)
	defer tick.Stop()
	var silence *time.Timer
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
		// A guest that the host had no descriptor to ask is not silent.
		if err == nil || shortage.Is(err) && !Reported(err) {
			silence.Stop()
			silence = nil
		}
	}
}

// Prepare has the guest set up all of a sandbox that needs no files, and
// returns the layers that will hold. It reads none of the setup's paths or
// variables, only whether there are paths.
func (c *Client) Prepare(ctx context.Context, setup *Setup) ([]spec.LayerStatus, error) {
	r, err := c.askPromptly(ctx, &request{Op: opPrepare, Setup: setup})
	if err != nil {
		return nil, err
	}
	layers, err := unpackLayers(r.Layers)
	if err != nil {
		return nil, c.nonsense(err)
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
	if !path.IsAbs(r.Workdir) || len(r.Workdir) > maxPath {
		return c.nonsense(violation("an impossible working directory"))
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

// upload tells the source's errors from the connection's.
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

// download hands the guest's stream to consume. The stream ends in the guest's
// own error, if it had one, so that a part never passes for the whole.
func (c *Client) download(ctx context.Context, req *request, consume func(io.Reader) error) error {
	k, err := c.begin(ctx, req)
	if err != nil {
		return err
	}
	defer k.close()
	r := &downloadReader{call: k, frames: frameReader{link: k.link}}
	err = consume(r)
	if err == nil {
		// An archive's reader stops short of the padding.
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
		if _, r.err = r.call.await(); r.err == nil {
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
		what = ExportChanges // slower, and no less
	}
	return c.download(ctx, &request{Op: opExport, Export: what}, consume)
}

// Workdir is where commands start.
func (c *Client) Workdir() string { return c.workdir }

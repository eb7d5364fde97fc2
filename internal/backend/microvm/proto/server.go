package proto

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/spec"
)

// Guest is what a Server serves.
type Guest interface {
	SetClock(time.Time) error
	// Reseed returns once the entropy is in use.
	Reseed(*Entropy) error
	// Prepare and Open are called one at a time.
	Prepare(ctx context.Context, setup *Setup) ([]spec.LayerStatus, error)
	// Open unpacks files and opens a session on them.
	Open(ctx context.Context, setup *Setup, files io.Reader) (Session, error)
	// Quiesce returns once the guest is idle enough for a snapshot.
	Quiesce()
	// Freeze stops every process but the guest's own until Thaw. After an error none
	// is stopped.
	Freeze() error
	Thaw() error
	// EndCommands kills the frozen processes of all commands.
	EndCommands() error
	// Flush writes the guest's cached files to its disk.
	Flush()
	// Replace gives new content to files that came with Open, by path.
	Replace(files map[string][]byte) error
}

// Session is a guest's open sandbox.
type Session interface {
	backend.Inside
	Export(ctx context.Context, what Export, w io.Writer) error
	// Applied records what the host has applied of the workspace's changes.
	Applied(ctx context.Context, files map[string]baseline.State) error
	// Update takes in the host's changes to the workspace.
	Update(ctx context.Context, files io.Reader) error
}

// Server is the guest's side. It holds at most one session.
type Server struct {
	Guest Guest

	calls   servedCalls
	backlog backlog

	mu        sync.Mutex
	session   Session
	processes map[uint64]*served
}

// Serve answers connections until the listener fails.
func (s *Server) Serve(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
			time.Sleep(10 * time.Millisecond) // until another call has ended
			continue
		} else if err != nil {
			return err
		}
		go s.ServeConn(conn)
	}
}

// ServeConn answers one call, and closes conn once the host has.
func (s *Server) ServeConn(conn net.Conn) {
	lasting := newParkable(conn)
	l := newLink(lasting, maxRequest)
	got, payload, err := l.receive()
	if err != nil || got != kindMessage {
		conn.Close()
		return
	}
	req, err := decodeRequest(payload)
	if err == nil && req.Op == opRejoin {
		if err = s.calls.rejoin(req.Call, l, conn); err == nil {
			return
		}
	}
	defer lasting.Close()
	answered := make(chan struct{})
	if req.Call != 0 && req.Op.parks() {
		defer s.calls.add(req.Call, &servedCall{lasting, req.Op, answered})()
	}

	// One goroutine does all the reading, so that a hang-up ends the call.
	ctx, hangUp := context.WithCancel(context.Background())
	input, feed := io.Pipe()
	go func() {
		defer hangUp()
		frames := &frameReader{link: l}
		_, err := io.Copy(feed, frames)
		feed.CloseWithError(err)
		_, _ = io.Copy(io.Discard, l.in)
	}()

	r := &reply{}
	if err == nil {
		r, err = s.answer(ctx, l, req, input)
	} else {
		skipStream(l, req)
	}
	input.Close()
	if err != nil && r == nil {
		r = &reply{}
	}
	if r != nil {
		r.Version, r.Error = Version, packError(err)
		err = sendMessage(l, r)
	}
	close(answered)
	if err == nil {
		<-ctx.Done()
	}
}

// answer returns the call's last reply, if it has one.
func (s *Server) answer(ctx context.Context, l *link, req *request, input *io.PipeReader) (*reply, error) {
	if req.Now != 0 {
		if err := s.Guest.SetClock(time.Unix(0, req.Now)); err != nil {
			return nil, err
		}
	}
	switch {
	case req.Op == opPing:
		return &reply{}, nil
	case req.Op == opHello && req.Entropy != nil:
		return &reply{}, s.Guest.Reseed(req.Entropy)
	case req.Op == opOpen && req.Setup != nil:
		return s.open(ctx, req.Setup, input)
	case req.Op == opPrepare && req.Setup != nil:
		s.mu.Lock()
		defer s.mu.Unlock()
		layers, err := s.Guest.Prepare(ctx, req.Setup)
		return &reply{Layers: packLayers(layers)}, err
	case req.Op == opQuiesce:
		s.Guest.Quiesce()
		return &reply{}, nil
	case req.Op == opDenials:
		return &reply{Denials: s.backlog.take()}, nil
	case req.Op == opReset:
		return &reply{}, s.reset()
	case req.Op == opFlush:
		s.Guest.Flush()
		return &reply{}, nil
	case req.Op == opPark:
		return s.park(ctx, req.Calls)
	case req.Op == opWake && req.Entropy != nil:
		return &reply{}, s.wake(req.Entropy)
	case req.Op == opAdopt && req.Entropy != nil:
		return s.adopt(req)
	}
	s.mu.Lock()
	session := s.session
	s.mu.Unlock()
	if session == nil {
		skipStream(l, req)
		return nil, spec.ErrClosed
	}
	switch req.Op {
	case opStart:
		return s.run(ctx, l, session, req, input)
	case opSignal, opSignalTree, opResize, opMute:
		return &reply{}, s.control(req)
	case opReadFile:
		return &reply{}, sendBack(l, func(w io.Writer) error { return session.ReadFile(ctx, req.Path, w, req.Limit) })
	case opExport:
		return &reply{}, sendBack(l, func(w io.Writer) error { return session.Export(ctx, req.Export, w) })
	case opWriteFile:
		return &reply{}, session.WriteFile(ctx, req.Path, input, req.Perm)
	case opApplied:
		return &reply{}, session.Applied(ctx, unpackApplied(req.Applied))
	case opSync:
		return &reply{}, session.Update(ctx, input)
	case opMkdirAll:
		return &reply{}, session.MkdirAll(ctx, req.Path, req.Perm)
	case opSymlink:
		return &reply{}, session.Symlink(ctx, req.Target, req.Path)
	case opStat:
		info, err := session.Stat(ctx, req.Path)
		return &reply{Files: []fileInfo{packInfo(info)}}, err
	case opReadDir:
		return sendDir(ctx, l, session, req.Path)
	case opLstat:
		info, err := session.Lstat(ctx, req.Path)
		return &reply{Files: []fileInfo{packInfo(info)}}, err
	case opReadlink:
		target, err := session.Readlink(ctx, req.Path)
		return &reply{Files: []fileInfo{{Name: target}}}, err
	case opChmod:
		return &reply{}, session.Chmod(ctx, req.Path, req.Perm)
	case opRemove:
		return &reply{}, session.Remove(ctx, req.Path)
	case opRename:
		return &reply{}, session.Rename(ctx, req.Path, req.Target)
	case opReadTree:
		return &reply{}, sendBack(l, func(w io.Writer) error { return session.ReadTree(ctx, req.Path, encodeTree(w)) })
	case opWriteTree:
		return &reply{}, session.WriteTree(ctx, req.Path, decodeTree(input))
	case opOpenFile:
		return nil, serveReader(ctx, l, session, req.Path, input)
	case opCreateFile:
		return serveWriter(ctx, l, session, req, input)
	case opRewrite:
		return &reply{}, serveRewrite(ctx, session, req, input)
	case opSearch:
		return serveSearch(ctx, l, session, req.Search)
	case opDial:
		return nil, splice(ctx, l, session, req, input)
	}
	return nil, violation("a request of unknown kind %d", req.Op)
}

func (s *Server) open(ctx context.Context, setup *Setup, files io.Reader) (*reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != nil {
		return nil, errors.New("the guest already has a session")
	}
	session, err := s.Guest.Open(ctx, setup, files)
	if err != nil {
		return nil, err
	}
	s.session, s.processes = session, map[uint64]*served{}
	s.backlog.forget()
	return &reply{Workdir: session.Workdir()}, nil
}

func (s *Server) reset() error {
	s.mu.Lock()
	session := s.session
	s.session = nil
	s.mu.Unlock()
	if session == nil {
		return nil
	}
	return session.Close()
}

// skipStream ends the stream that the host expects before the reply to a refused
// request, if it expects one.
func skipStream(l *link, req *request) {
	if req.Op == opReadFile || req.Op == opReadTree || req.Op == opExport {
		_ = l.send(kindEnd, nil)
	}
}

// sendBack ends the stream even when produce fails, since a reply follows.
func sendBack(l *link, produce func(io.Writer) error) error {
	err := l.stream(produce)
	if err != nil {
		_ = l.send(kindEnd, nil)
	}
	return err
}

func sendDir(ctx context.Context, l *link, session Session, path string) (*reply, error) {
	all, err := session.ReadDir(ctx, path)
	if err != nil {
		return nil, err
	}
	for batch := range slices.Chunk(all, dirBatch) {
		part := &reply{More: true}
		for _, info := range batch {
			part.Files = append(part.Files, packInfo(info))
		}
		if err := sendMessage(l, part); err != nil {
			return nil, err
		}
	}
	return &reply{}, nil
}

// splice joins the call to a port of the session. It fails only in dialling.
func splice(ctx context.Context, l *link, session Session, req *request, input *io.PipeReader) error {
	conn, err := session.Dial(ctx, req.Target, req.Path)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := sendMessage(l, &reply{}); err != nil {
		return nil //nolint:nilerr // the host has gone, and no reply could reach it
	}
	go func() {
		_, _ = io.Copy(frameWriter{l, kindData}, conn)
		_ = l.send(kindEnd, nil)
	}()
	if _, err := io.Copy(conn, input); err != nil {
		// The port takes no more, but what it said before still has to arrive.
		input.Close()
	} else if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	<-ctx.Done()
	return nil
}

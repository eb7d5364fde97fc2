package sandbox

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// envPrefix hides the command's variables from the stand-in's own loader and
// runtime, which run outside the sandbox.
const envPrefix = "SANDBOX_WRAPPED_"

// standIns hears from the stand-in processes of wrapped commands. It keeps nothing for a
// command that has not started: each stand-in brings its own arguments.
type standIns struct {
	mu     sync.Mutex
	closed bool
	ours   *net.UnixConn
	theirs *os.File
}

func (sb *Sandbox) wrap(cmd *exec.Cmd) error {
	if _, direct := sb.engine.(unconfined.Engine); direct || client.Usable() != nil {
		return sb.wrapUnconfined(cmd)
	}
	if len(cmd.Args) > 0 && cmd.Args[0] == wire.ArgStandIn {
		return errors.New("Wrap: the command is already wrapped")
	}
	if len(cmd.ExtraFiles) > 0 {
		return fmt.Errorf("Wrap: %w: ExtraFiles cannot be passed into a sandbox", ErrConflict)
	}
	if field := confiningField(cmd.SysProcAttr); field != "" {
		return fmt.Errorf("Wrap: %w: SysProcAttr.%s would bind only the stand-in process; use the sandbox's options", ErrConflict, field)
	}
	inner := Cmd{Args: slices.Clone(cmd.Args), Env: ownEnv(cmd.Env)}
	if len(inner.Args) == 0 {
		inner.Args = []string{cmd.Path}
	}
	// exec.Command has looked a bare name up on the host. Any other Path is the
	// caller's own choice.
	if found, _ := exec.LookPath(inner.Args[0]); cmd.Path != "" && cmd.Path != found {
		inner.Args[0] = cmd.Path
	}
	var err error
	if inner.Dir, err = sb.dirInside(cmd.Dir); err != nil {
		return err
	}
	if err := inner.check(); err != nil {
		return fmt.Errorf("Wrap: %w", err)
	}
	socket, err := sb.standIns.socket(sb.serveStandIn)
	if err != nil {
		return err
	}
	if errors.Is(cmd.Err, exec.ErrNotFound) && (sb.config.image != nil || sb.config.vm != nil) {
		cmd.Err = nil // the host need not have what the image has
	}
	sb.expectCommand()
	// The stand-in is not confined, so it stays out of directories that a command can write.
	cmd.Path, cmd.Dir, cmd.ExtraFiles = client.Self, "/", []*os.File{socket}
	cmd.Args = append([]string{wire.ArgStandIn, inner.Dir}, inner.Args...)
	cmd.Env = client.Environ()
	for _, entry := range inner.Env {
		cmd.Env = append(cmd.Env, envPrefix+entry)
	}
	return nil
}

// expectCommand has a sandbox set up while os/exec starts the stand-in, which takes about as long.
func (sb *Sandbox) expectCommand() {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if e, ok := sb.engine.(*native.Engine); ok && !sb.closed {
		sb.busy.Go(e.Expect)
	}
}

// confiningField names a setting that the caller may rely on for safety.
func confiningField(a *syscall.SysProcAttr) string {
	switch {
	case a == nil:
		return ""
	case a.Credential != nil:
		return "Credential"
	case a.Chroot != "":
		return "Chroot"
	case a.Cloneflags != 0:
		return "Cloneflags"
	case a.Unshareflags != 0:
		return "Unshareflags"
	case a.UseCgroupFD:
		return "CgroupFD"
	case a.Ptrace:
		return "Ptrace"
	}
	return ""
}

// dirInside translates an exec.Cmd's Dir, which is a host path.
func (sb *Sandbox) dirInside(dir string) (string, error) {
	if dir == "" {
		return "", nil
	}
	dir, err := filepath.Abs(dir)
	w := sb.config.Workspace
	if err != nil || w == nil || w.InImage {
		return dir, err
	}
	for _, spelling := range [][2]string{{w.Dir, dir}, {resolved(w.Dir), resolved(dir)}} {
		if rest, ok := pathname.Cut(spelling[1], spelling[0]); ok {
			return "." + rest, nil // without the dot, a directory named "~" would mean the home
		}
	}
	return dir, nil
}

// socket returns the end that stand-ins write to, listening on first use.
func (w *standIns) socket(serve func(files []*os.File)) (*os.File, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, ErrClosed
	}
	if w.theirs != nil {
		return w.theirs, nil
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("Wrap: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "wrap"), os.NewFile(uintptr(pair[1]), "wrap")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		_ = theirs.Close()
		return nil, fmt.Errorf("Wrap: %w", err)
	}
	w.ours, w.theirs = conn.(*net.UnixConn), theirs
	go func() {
		for rights := make([]byte, unix.CmsgSpace(4*4)); ; {
			_, n, _, _, err := w.ours.ReadMsgUnix(make([]byte, 1), rights)
			if err != nil {
				return
			}
			var files []*os.File
			for i, fd := range client.ParseRights(rights[:n]) {
				if i == 0 {
					_ = unix.SetNonblock(fd, true) // or waiting for a signal would tie up a thread
				}
				files = append(files, os.NewFile(uintptr(fd), "wrapped command"))
			}
			go serve(files)
		}
	}()
	return theirs, nil
}

func (w *standIns) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.ours != nil {
		_ = w.ours.Close()
		_ = w.theirs.Close()
	}
}

// serveStandIn runs one wrapped command. The files are the stand-in's stream and its
// three standard descriptors.
func (sb *Sandbox) serveStandIn(files []*os.File) {
	defer func() {
		for _, f := range files {
			_ = f.Close()
		}
	}()
	if len(files) != 4 {
		return // out of descriptors; the stand-in fails when its stream closes
	}
	stream, stderr := files[0], files[3]
	cmd, err := readWrapped(stream)
	if err != nil {
		return
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = files[1], files[2], stderr
	if a, err := files[2].Stat(); err == nil {
		if b, err := stderr.Stat(); err == nil && os.SameFile(a, b) {
			cmd.Stderr = cmd.Stdout
		}
	}

	res, err := sb.runWrapped(cmd, stream)
	end := []byte{wire.StandInExit, 125}
	switch {
	case res == nil && errors.Is(err, context.Canceled):
		return // the stand-in was killed first
	case res == nil:
		complain(stderr, err)
		if _, ok := errors.AsType[*exec.Error](err); ok {
			end[1] = 126
			if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
				end[1] = 127
			}
		}
	case res.ExitCode == 0 && err != nil && !errors.Is(err, unix.EPIPE):
		// The command wrote to a pipe, so it never saw that the disk was full.
		complain(stderr, err)
	case res.Reason == Exited || res.ExitCode <= 128:
		end[1] = byte(res.ExitCode)
	default:
		end = []byte{wire.StandInKill, byte(res.ExitCode - 128)}
	}
	if res != nil {
		for _, d := range res.Denials {
			sb.config.logger.Info("sandbox: refused a wrapped command", "program", cmd.Args[0], "denial", d.String(), "option", d.Option)
		}
	}
	_, _ = stream.Write(end)
}

// complain prints err, unless nobody reads: the stand-in has to hear of the end anyway.
func complain(stderr io.Writer, err error) {
	outlet := backend.NewOutlet(stderr)
	outlet.Limit(stallPatience)
	_ = backend.Deliver(outlet, fmt.Appendln(nil, err))
}

func (sb *Sandbox) runWrapped(cmd Cmd, stream io.Reader) (*Result, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ready, signals := make(chan struct{}), make(chan syscall.Signal, 64)
	go func() {
		defer cancel() // the stand-in is gone, perhaps by SIGKILL
		readSignals(stream, ready, signals)
	}()

	s, err := sb.open(ctx, sb.request(true))
	if err != nil {
		return nil, err
	}
	defer s.Close()
	select {
	case <-ready:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p, err := s.start(ctx, cmd, true)
	if err != nil {
		return nil, err
	}
	// The command's pipes now end when it closes them. Standard error stays, for a complaint.
	for _, pipe := range p.pipes {
		if f := pipe.Callers(); io.Writer(f) != cmd.Stderr {
			_ = f.Close()
		}
	}
	go func() {
		for sig := range signals {
			switch sig {
			case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP:
				// A terminal sends these to a process group, and the tree is not in the stand-in's.
				p.passEnd(p.proc.SignalTree, sig)
			case unix.SIGTERM:
				p.passEnd(p.proc.Signal, sig)
			default:
				_ = p.Signal(sig)
			}
		}
	}()
	p.finish()
	return p.Wait()
}

// readSignals follows a stand-in until it ends. Each byte is a signal that it
// caught, but for one zero, which says that it now catches them all.
func readSignals(stream io.Reader, ready chan<- struct{}, signals chan<- syscall.Signal) {
	defer close(signals)
	markReady := sync.OnceFunc(func() { close(ready) })
	for b := make([]byte, 1); ; {
		if _, err := stream.Read(b); err != nil {
			return
		}
		switch sig := syscall.Signal(b[0]); sig {
		case 0:
			markReady()
		case unix.SIGURG, unix.SIGCHLD: // the stand-in's own
		default:
			select {
			case signals <- sig:
			default: // a flood must not hide the stand-in's end
			}
		}
	}
}

func readWrapped(stream io.Reader) (Cmd, error) {
	var lists [2][]string
	for i := range lists {
		var size uint32
		if err := binary.Read(stream, binary.NativeEndian, &size); err != nil {
			return Cmd{}, err
		}
		if size > wire.MaxBody {
			return Cmd{}, unix.E2BIG
		}
		data := make([]byte, size)
		if _, err := io.ReadFull(stream, data); err != nil {
			return Cmd{}, err
		}
		lists[i] = strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
	}
	if len(lists[0]) < 3 {
		return Cmd{}, errors.New("the stand-in names no program")
	}
	cmd := Cmd{Dir: lists[0][1], Args: lists[0][2:]}
	for _, entry := range lists[1] {
		if entry, ok := strings.CutPrefix(entry, envPrefix); ok {
			cmd.Env = append(cmd.Env, entry)
		}
	}
	return cmd, nil
}

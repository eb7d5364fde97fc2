package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net"
	"path"
	"path/filepath"
	"syscall"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// maxName is above every system's limit on a path, and far below the backends'
// limits on a request.
const maxName = 64 << 10

// call runs do with a context that also ends at Close. A call that is cut short
// fails with the reason for that, whatever the backend made of it.
func (s *Session) call(ctx context.Context, do func(context.Context) error) error {
	if err := s.interruption(ctx); err != nil {
		return prefix(err)
	}
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	err := do(bounded)
	if err == nil {
		return nil
	}
	return prefix(cmp.Or(s.interruption(ctx), err))
}

func (s *Session) interruption(ctx context.Context) error {
	if s.life.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// fileCall is call for a path inside, which do gets with its "~" expanded.
func (s *Session) fileCall(ctx context.Context, op, name string, do func(context.Context, string) error) error {
	return s.call(ctx, func(ctx context.Context) error {
		name, err := s.resolve(ctx, op, name)
		if err != nil {
			return err
		}
		return do(ctx, name)
	})
}

// resolve returns a path inside as a backend takes it.
func (s *Session) resolve(ctx context.Context, op, name string) (string, error) {
	if len(name) > maxName {
		return "", &fs.PathError{Op: op, Path: name[:64] + "…", Err: syscall.ENAMETOOLONG}
	}
	return s.expandHome(ctx, name)
}

// expandHome replaces a leading "~" as a shell inside would.
func (s *Session) expandHome(ctx context.Context, name string) (string, error) {
	rest, inHome := pathname.CutHome(name)
	if !inHome {
		return name, nil
	}
	home, err := s.backend.Home(ctx)
	if err != nil {
		return "", fmt.Errorf("find the home for %s: %w", name, err)
	}
	if !path.IsAbs(home) && !filepath.IsAbs(home) {
		return "", fmt.Errorf("find the home for %s: HOME is %q inside, which is not an absolute path", name, home)
	}
	return home + rest, nil
}

func (s *Session) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = s.fileCall(ctx, "dial", address, func(ctx context.Context, address string) (err error) {
		conn, err = s.backend.Dial(ctx, network, address)
		return err
	})
	return conn, err
}

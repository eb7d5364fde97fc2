package guest

import (
	"context"
	"io"
	"io/fs"
	"net"
	"path"

	"github.com/sandbox/sandbox/internal/backend"
)

// moved is a session with another working directory. The guest's image is a
// plain folder, which has no configuration to name one.
type moved struct {
	backend.Session
	dir string
}

func (m moved) Workdir() string { return m.dir }

// at does not clean the path, since ".." after a link is the kernel's to resolve.
func (m moved) at(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return m.dir + "/" + name
}

func (m moved) Start(ctx context.Context, cmd backend.Command) (backend.Process, error) {
	cmd.Dir = m.at(cmd.Dir)
	return m.Session.Start(ctx, cmd)
}

func (m moved) ReadFile(ctx context.Context, name string, w io.Writer, limit int64) error {
	return m.Session.ReadFile(ctx, m.at(name), w, limit)
}

func (m moved) WriteFile(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	return m.Session.WriteFile(ctx, m.at(name), r, perm)
}

func (m moved) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return m.Session.MkdirAll(ctx, m.at(name), perm)
}

func (m moved) Symlink(ctx context.Context, target, name string) error {
	return m.Session.Symlink(ctx, target, m.at(name))
}

func (m moved) Stat(ctx context.Context, name string) (backend.FileInfo, error) {
	return m.Session.Stat(ctx, m.at(name))
}

func (m moved) ReadDir(ctx context.Context, name string) ([]backend.FileInfo, error) {
	return m.Session.ReadDir(ctx, m.at(name))
}

func (m moved) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if network == "unix" && address != "" && address[0] != '@' {
		address = m.at(address)
	}
	return m.Session.Dial(ctx, network, address)
}

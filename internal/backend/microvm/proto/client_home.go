package proto

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

const maxPasswd = 16 << 20

// home works out the guest's HOME on the host, by the guest's own rules, since
// protocol 1 has no way to ask for it.
type home struct {
	mu    sync.Mutex
	known bool
	dir   string
	user  string // whose entry in /etc/passwd decides, unless known
}

func (h *home) reset(setup *Setup) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.user = cmp.Or(setup.Spec.User, setup.Image.User)
	h.dir, h.known = spec.Getenv(spec.MergeEnv(setup.Image.Env, setup.Spec.Env), "HOME")
	if !h.known && Bare(&setup.Spec) {
		h.dir, h.known = "/root", true
	}
}

// Home implements backend.Session.
func (c *Client) Home(ctx context.Context) (string, error) {
	h := &c.home
	h.mu.Lock()
	dir, known, user := h.dir, h.known, h.user
	h.mu.Unlock()
	if known {
		return dir, nil
	}
	var passwd strings.Builder
	err := c.ReadFile(ctx, "/etc/passwd", &passwd, maxPasswd)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	dir, err = image.Home(user, passwd.String())
	if err != nil {
		return "", err
	}
	dir = Printable(dir) // it will appear in errors
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dir, h.known = dir, true
	return dir, nil
}

package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// guest implements proto.Guest.
type guest struct {
	engines map[string]*native.Engine // by shape
	disk    *os.Root                  // the first root directory, which openBare leaves
	watch   backend.Watch
}

// complete fills in what the host leaves to the guest.
func complete(setup *proto.Setup) error {
	setup.Spec.StateDir = stateDir
	if err := setup.Spec.Seccomp.UnmarshalJSON(setup.Seccomp); err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	return nil
}

func (g *guest) Open(ctx context.Context, setup *proto.Setup, files io.Reader) (proto.Session, error) {
	if err := errors.Join(complete(setup), copyin.Unpack(files, "/")); err != nil {
		return nil, err
	}
	if proto.Bare(&setup.Spec) {
		inner, err := openBare(ctx, setup)
		return &session{Session: inner}, err
	}
	e, err := g.engine(ctx, setup)
	if err != nil {
		return nil, err
	}
	// To the engine the image is a plain directory, so its variables and working
	// directory have to come with the request.
	r := backend.RequestFor(&setup.Spec, setup.Once)
	r.Env, r.Dir = spec.MergeEnv(setup.Image.Env, r.Env), setup.Image.WorkingDir
	r.Watch = g.watch
	mayLackDir := r.Workspace == nil && r.Dir != "" && r.Dir != "/"
	if mayLackDir {
		r.Once = false // a sandbox for one command expects no file call before it
	}
	inner, err := e.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	if mayLackDir {
		_ = inner.MkdirAll(ctx, r.Dir, 0o755) // if this fails, the first command says so
	}
	return &session{Session: inner}, nil
}

// Replace writes each file in place, so that the mounts which show it stay valid.
func (g *guest) Replace(files map[string][]byte) error {
	for name, content := range files {
		if err := g.disk.WriteFile("."+name, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// session implements proto.Session.
type session struct {
	backend.Session

	syncing sync.Mutex
	ledger  *changes.Ledger // nil until it is needed
}

func (s *session) Export(ctx context.Context, what proto.Export, w io.Writer) error {
	switch what {
	case proto.ExportRoot:
		return exportRoot(ctx, s, w)
	case proto.ExportChanges, proto.ExportUnignored:
		set, err := s.Changes(ctx, what == proto.ExportUnignored)
		if err != nil {
			return err
		}
		defer set.Close()
		return set.Export(ctx, w)
	}
	return fmt.Errorf("an export of unknown kind %v", what)
}

func exportRoot(ctx context.Context, source backend.Work, w io.Writer) error {
	dir, err := os.MkdirTemp(stateDir, "save")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	_, err = source.Save(ctx, image.Destination{Dir: dir, Tar: w})
	return err
}

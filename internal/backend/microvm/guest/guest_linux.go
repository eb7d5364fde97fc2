package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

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
		return &session{inner, inner}, err
	}
	e, err := g.engine(ctx, setup)
	if err != nil {
		return nil, err
	}
	policy := &setup.Spec
	e.Regrant(policy.Workspace, policy.Grants, spec.MergeEnv(setup.Image.Env, policy.Env))
	// The image's working directory is made by a file call, which a sandbox
	// for one command does not expect.
	workdir := setup.Image.WorkingDir
	move := policy.Workspace == nil && workdir != "" && workdir != "/"
	inner, err := e.Open(ctx, setup.Once && !move)
	if err != nil || !move {
		return &session{inner, inner}, err
	}
	_ = inner.MkdirAll(ctx, workdir, 0o755) // failing is for a command to report
	return &session{moved{inner, workdir}, inner}, nil
}

// session implements proto.Session.
type session struct {
	backend.Session
	own backend.Session // as the engine gave it
}

func (s *session) Export(ctx context.Context, what proto.Export, w io.Writer) error {
	if source, ok := s.own.(scanner); ok && (what == proto.ExportChanges || what == proto.ExportUnignored) {
		set, err := source.Changes(ctx, what == proto.ExportUnignored)
		if err != nil {
			return err
		}
		defer set.Close()
		return set.Export(ctx, w)
	}
	if source, ok := s.own.(saver); ok && what == proto.ExportRoot {
		return exportRoot(ctx, source, w)
	}
	return spec.Conflict("that needs the namespace layer")
}

type scanner interface {
	Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error)
}

type saver interface {
	Save(context.Context, string) (image.Image, error)
}

func exportRoot(ctx context.Context, source saver, w io.Writer) error {
	dir, err := os.MkdirTemp(stateDir, "save")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	saved, err := source.Save(ctx, dir+"/image")
	if err != nil {
		return err
	}
	lease, err := saved.Acquire(ctx, "")
	if err != nil {
		return err
	}
	defer lease.Release()
	return lease.Tar(ctx, w)
}

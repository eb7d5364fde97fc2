package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/changes"
	"github.com/sandbox/sandbox/internal/engine"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/image"
	"github.com/sandbox/sandbox/internal/native"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/vm/copyin"
	"github.com/sandbox/sandbox/internal/vm/proto"
)

// guest implements proto.Guest.
type guest struct{}

func (*guest) Open(ctx context.Context, setup *proto.Setup, files io.Reader) (proto.Session, *proto.Opened, error) {
	if err := copyin.Unpack(files, "/"); err != nil {
		return nil, nil, err
	}
	if len(setup.Seccomp) > 0 {
		if err := setup.Spec.Seccomp.UnmarshalJSON(setup.Seccomp); err != nil {
			return nil, nil, fmt.Errorf("seccomp: %w", err)
		}
	}
	setup.Spec.StateDir = stateDir
	if proto.Bare(&setup.Spec) {
		inner, err := openBare(ctx, setup)
		if err != nil {
			return nil, nil, err
		}
		return &session{Session: inner}, &proto.Opened{Workdir: inner.Workdir()}, nil
	}
	s, err := openConfined(ctx, setup)
	if err != nil {
		return nil, nil, err
	}
	return s, &proto.Opened{Workdir: s.Workdir(), Layers: s.layers()}, nil
}

// openConfined is the first ring.
func openConfined(ctx context.Context, setup *proto.Setup) (*session, error) {
	policy := setup.Spec
	// The guest's network is already the sandbox's alone.
	policy.Guest, policy.HostNetwork = true, true
	policy.User = cmp.Or(policy.User, setup.Image.User)
	policy.Env = spec.MergeEnv(setup.Image.Env, policy.Env)
	e, err := native.New(ctx, native.Config{Spec: policy, Image: new(image.Dir(imageDir)), Files: setup.Files})
	if err != nil {
		return nil, err
	}
	s := &session{engine: e}
	// The image's working directory is made by a file call, which a sandbox
	// for one command does not expect.
	workdir := setup.Image.WorkingDir
	move := policy.Workspace == nil && workdir != "" && workdir != "/"
	if s.Session, err = e.Open(ctx, setup.Once && !move); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if s.own = s.Session; move {
		// Failing is for a command to report, as it would be in a container.
		_ = s.MkdirAll(ctx, workdir, 0o755)
		s.Session = moved{s.Session, workdir}
	}
	return s, nil
}

// session implements proto.Session.
type session struct {
	backend.Session
	own    backend.Session // as the engine gave it
	engine engine.Engine   // nil with the first ring off
}

func (s *session) layers() []engine.LayerStatus {
	statuses := slices.DeleteFunc(s.engine.Report(), func(l engine.LayerStatus) bool { return l.Layer == spec.Egress || l.Layer == spec.EBPF })
	for i := range statuses {
		if statuses[i].Layer == spec.Namespaces {
			statuses[i].Gaps = nil // they speak of "the host", which here is the guest
		}
	}
	return statuses
}

func (s *session) Export(ctx context.Context, what proto.Export, w io.Writer) error {
	own := cmp.Or(s.own, s.Session)
	if source, ok := own.(scanner); ok && what == proto.ExportChanges {
		set, err := source.Changes(ctx)
		if err != nil {
			return err
		}
		defer set.Close()
		return set.Export(w)
	}
	if source, ok := own.(saver); ok && what == proto.ExportRoot {
		return exportRoot(ctx, source, w)
	}
	return fault.Conflict("that needs the namespace layer")
}

type scanner interface {
	Changes(context.Context) (*changes.Set, error)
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

func (s *session) Close() error {
	err := s.Session.Close()
	if s.engine != nil {
		err = errors.Join(err, s.engine.Close())
	}
	return err
}

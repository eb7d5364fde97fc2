package microvm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/spec"
)

// origin describes a checkpoint whose workspace is the host's directory dir, or none. The
// record has all else that a guest depends on.
func origin(dir string) checkpoint.Origin {
	return checkpoint.Origin{Kind: checkpoint.MicroVM, Workspace: checkpoint.Path(dir)}
}

// origin describes the checkpoints of the policy's sessions.
func (p *Policy) origin() (checkpoint.Origin, error) {
	w := p.spec.Workspace
	if w == nil || w.InImage {
		return origin(""), nil
	}
	dir, err := filepath.EvalSymlinks(w.Dir)
	if err != nil {
		err = fmt.Errorf("the workspace: %w", err)
	}
	return origin(dir), err
}

// waking says whether a restored guest keeps the commands that were running.
type waking bool

const (
	withCommands    waking = true
	withoutCommands waking = false
)

// checkpoint records the session in a new part of store.
func (s *Session) checkpoint(ctx context.Context, store *checkpoint.Store) (*checkpoint.Checkpoint, error) {
	m := s.machine
	settings, err := m.launcher.settings(ctx, m.template, s.policy)
	if err != nil {
		return nil, err
	}
	r := &record{Settings: map[string]string{}, Trust: s.trust}
	for _, setting := range settings {
		r.Settings[setting.id] = setting.digest
	}
	r.setWorkspace(s.workspace(), s.copied)
	part, err := store.NewPart()
	if err != nil {
		return nil, err
	}
	defer func() { _ = checkpoint.Release(part) }() // the store's removal takes what is left
	err = m.snapshot(ctx, part.Dir, func() {
		if m.network != nil {
			r.Told = m.network.link.Told()
		}
	})
	if err == nil {
		err = r.write(part.Dir)
	}
	if err != nil {
		return nil, err
	}
	return checkpoint.New(origin(s.source.Target), checkpoint.Stacks{checkpoint.Machine: {part}}, nil), nil
}

// resume starts a guest from a checkpoint. The session does not need the checkpoint
// afterwards: the disk is copied, and the memory's file is held open.
func (l *launcher) resume(ctx context.Context, p *Policy, from *checkpoint.Checkpoint, wake waking) (*Session, error) {
	t, err := l.template(ctx)
	if err != nil {
		return nil, err
	}
	dir, r, err := l.admit(ctx, t, p, from)
	if err != nil {
		return nil, err
	}
	fork := *t
	fork.machine = nil
	fork.disk, fork.state, fork.memory = filepath.Join(dir, diskFile), filepath.Join(dir, stateFile), filepath.Join(dir, memoryFile)
	start := l.config.Start
	if start == firecracker.Boot {
		start = firecracker.RestoreFile
	}
	m, err := l.launch(ctx, &fork, start, nil)
	if err != nil {
		return nil, err
	}
	s := &Session{Client: m.client, machine: m, policy: p, trust: r.Trust, copied: r.Copied, source: r.workspace(string(from.Origin.Workspace))}
	s.source.Temp = l.config.StateDir
	if err := s.adopt(ctx, r, wake); err != nil {
		_ = m.Close()
		return nil, err
	}
	s.Observe(p.watch)
	return s, nil
}

// admit checks that a checkpoint's guest is one that the policy could have started, and
// returns the checkpoint's directory and record.
func (l *launcher) admit(ctx context.Context, t *template, p *Policy, from *checkpoint.Checkpoint) (dir string, r *record, err error) {
	own, err := p.origin()
	if err != nil {
		return "", nil, err
	}
	if err := own.Admit("the checkpoint", from.Origin); err != nil {
		return "", nil, err
	}
	parts := from.Parts(checkpoint.Machine)
	if len(parts) != 1 {
		return "", nil, errors.New("the checkpoint is damaged: it holds no machine")
	}
	dir = parts[0].Dir
	if r, err = readRecord(dir); err != nil {
		return "", nil, err
	}
	settings, err := l.settings(ctx, t, p)
	if err != nil {
		return "", nil, err
	}
	if err := r.admit(settings); err != nil {
		return "", nil, err
	}
	if l.config.Egress.HasFiles() && r.Trust == "" {
		return "", nil, spec.Conflict("the checkpoint's guest has no place for the gateway's certificates, " +
			"so it cannot be given an egress policy with secrets, request rules or roots of its own; take it under such a policy")
	}
	return dir, r, l.config.checkSnapshot(dir)
}

// adopt connects a restored guest to this sandbox's gateway, and only then lets its
// commands run.
func (s *Session) adopt(ctx context.Context, r *record, wake waking) error {
	m, network := s.machine, s.machine.launcher.config.Egress
	if network.Serves() {
		if err := m.attach(ctx, r.Told, s.policy.watch); err != nil {
			return err
		}
	}
	// The guest's variables are those of the first gateway. The policy's own still win.
	s.env = slices.DeleteFunc(network.Env(egress.TrustDir), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, own := spec.Getenv(s.policy.spec.Env, name)
		return own
	})
	files := network.Files(egress.TrustDir)
	if trust := trustDigest(files); trust != "" && trust != s.trust {
		s.trust = trust
	} else {
		files = nil
	}
	inside := s.policy.spec
	inside.Env = network.Conceal(inside.Env)
	setup, err := m.setup(inside)
	if err != nil {
		return err
	}
	return s.Adopt(ctx, setup, files, wake == withoutCommands)
}

// trustDigest identifies a gateway's trust stores. It is empty for none.
func trustDigest(files map[string][]byte) string {
	if len(files) == 0 {
		return ""
	}
	return digestOf(fmt.Sprintf("%s", files)) // fmt sorts a map's keys
}

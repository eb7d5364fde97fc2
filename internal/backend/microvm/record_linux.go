package microvm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/spec"
)

const (
	recordFile    = "machine.json"
	recordVersion = 1
	maxRecord     = 1 << 30
)

// record is what a checkpoint holds beside the snapshot's files.
type record struct {
	Version int `json:"version"`
	// Settings has the digest of each setting, by its id.
	Settings map[string]string `json:"settings"`

	Told gateway.Told `json:"told,omitzero"`
	// Trust is the digest of the guest's trust stores, or empty if it has none.
	Trust string `json:"trust,omitempty"`

	// These are as in changes.Source.
	Since  time.Time         `json:"since,omitzero"`
	Hidden []checkpoint.Path `json:"hidden,omitempty"`
	// Applied is what the host has applied and the guest has not been told of.
	Applied []applied `json:"applied,omitempty"`
	Copied  []byte    `json:"copied,omitempty"` // as in Session
}

type applied struct {
	Path checkpoint.Path `json:"path"`
	Mode uint32          `json:"mode"`
	Size int64           `json:"size"`
	Hash [32]byte        `json:"hash"`
}

// setWorkspace records what Changes and Sync need to know.
func (r *record) setWorkspace(source changes.Source, copied []byte) {
	r.Since, r.Copied = source.Since, copied
	for _, pattern := range source.Hidden {
		r.Hidden = append(r.Hidden, checkpoint.Path(pattern))
	}
	for name, state := range source.Ledger.Placed() {
		r.Applied = append(r.Applied, applied{checkpoint.Path(name), state.Mode, state.Size, state.Hash})
	}
}

// workspace undoes setWorkspace. dir is the host's workspace, or empty.
func (r *record) workspace(dir string) changes.Source {
	source := changes.Source{Lower: dir, Target: dir, Since: r.Since, Ledger: new(changes.Ledger)}
	source.Opened, _ = os.Stat(dir)
	for _, pattern := range r.Hidden {
		source.Hidden = append(source.Hidden, string(pattern))
	}
	placed := map[string]baseline.State{}
	for _, a := range r.Applied {
		placed[string(a.Path)] = baseline.State{Mode: a.Mode, Size: a.Size, Hash: a.Hash}
	}
	source.Ledger.Accept(placed)
	return source
}

func (r *record) write(dir string) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordFile), data, 0o600)
}

func readRecord(dir string) (*record, error) {
	name := filepath.Join(dir, recordFile)
	if info, err := os.Lstat(name); err == nil && (!info.Mode().IsRegular() || info.Size() > maxRecord) {
		return nil, fmt.Errorf("%s is damaged: it is not a file of the right size", name)
	}
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	// A later version may not fit these fields, and its number is then the better error.
	r := new(record)
	err = json.Unmarshal(data, r)
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("%s has format version %d, and this program reads up to %d; use a newer version of it", name, r.Version, recordVersion)
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", name, err)
	}
	return r, nil
}

// setting is something that a running guest was given, and that cannot be changed.
type setting struct {
	id     string // stored in records
	name   string // for messages
	digest string
}

// admit returns a conflict unless the guest of the record has all of these settings.
func (r *record) admit(settings []setting) error {
	var differing []string
	for _, s := range settings {
		if r.Settings[s.id] != s.digest {
			differing = append(differing, s.name)
		}
	}
	if len(differing) == 0 {
		return nil
	}
	return spec.Conflict(fmt.Sprintf(
		"the checkpoint holds a running guest, which cannot be given this sandbox's %s; resume it with the settings that it was taken with",
		strings.Join(differing, ", ")))
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// settings lists all that a checkpoint and the sandbox that resumes it must agree on.
func (l *launcher) settings(ctx context.Context, t *template, p *Policy) ([]setting, error) {
	root, err := l.rootDigest(ctx, t)
	if err != nil {
		return nil, err
	}
	image, err := proto.Digest(&proto.Setup{Image: t.config})
	if err != nil {
		return nil, err
	}
	c, files := &l.config, t.bundle.Files
	inside, err := guestSettings(p.spec, l.namedSecrets(p.spec.Env))
	return append(inside,
		setting{"host", "host processor or kernel", digestOf(hostKey())},
		setting{"firecracker", "version of Firecracker", digestOf(l.binaries.Version)},
		setting{"bundle", "bundle", digestOf(files[bundle.Kernel].SHA256 + files[bundle.Initramfs].SHA256)},
		setting{"image", "image", digestOf(root + image)},
		setting{"size", "number of processors or size of memory", digestOf(fmt.Sprint(c.VCPUs, c.Memory))},
		setting{"network", fmt.Sprintf("network (both or neither must have %s)", spec.WithEgressPolicy), digestOf(fmt.Sprint(c.Egress.Serves()))},
	), err
}

// namedSecrets returns env in sorted order, with each secret replaced by the name of its
// variable. Placeholders would not do, since each gateway has its own.
func (l *launcher) namedSecrets(env []string) []string {
	network := l.config.Egress
	env = spec.MergeEnv(network.Conceal(env))
	for placeholder, variable := range network.Placeholders() {
		for i := range env {
			env[i] = strings.ReplaceAll(env[i], placeholder, "\x00"+variable+"\x00")
		}
	}
	slices.Sort(env)
	return env
}

// guestSettings splits a spec into settings. The last one covers every field that no other
// does, so a field that is added to the spec is compared too.
func guestSettings(s spec.Spec, env []string) (settings []setting, err error) {
	profile, err := s.Seccomp.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("seccomp: %w", err)
	}
	// Optional changes nothing, because the same bundle enforces the same layers.
	s.Env, s.Optional, s.StateDir = nil, nil, ""
	s.Off = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(s.Off))), func(l spec.Layer) bool { return !proto.InGuest(l) })
	commits := s.Workspace != nil && s.Workspace.Commits // which no guest is told of
	settings = []setting{
		{"commits", spec.WorkspaceCommits.String(), digestOf(fmt.Sprint(commits))},
		{"env", fmt.Sprintf("variables (%s)", spec.WithEnv), digestOf(fmt.Sprintf("%q", env))},
		{"seccomp", "seccomp profile", digestOf(string(profile))},
	}
	for _, part := range []struct {
		id, name string
		spec     spec.Spec
	}{
		{"workspace", fmt.Sprintf("workspace (%s)", spec.WithWorkspace), spec.Spec{Workspace: take(&s.Workspace)}},
		{"grants", fmt.Sprintf("paths (%s, %s)", spec.WithReadOnly, spec.WithHidden), spec.Spec{Grants: take(&s.Grants)}},
		{"user", fmt.Sprintf("user (%s)", spec.WithUser), spec.Spec{User: take(&s.User)}},
		{"layers", "choice of layers", spec.Spec{Off: take(&s.Off)}},
		{"namespaces", "host name or size of /tmp", spec.Spec{Namespaces: take(&s.Namespaces)}},
		{"landlock", "Landlock rules", spec.Spec{Landlock: take(&s.Landlock)}},
		{"limits", "limits", spec.Spec{Limits: take(&s.Limits), DiskLimit: take(&s.DiskLimit)}},
	} {
		digest, err := proto.Digest(&proto.Setup{Spec: part.spec})
		if err != nil {
			return nil, err
		}
		settings = append(settings, setting{part.id, part.name, digest})
	}
	rest, err := proto.Digest(&proto.Setup{Spec: s})
	return append(settings, setting{"other", "other options", rest}), err
}

// take returns a field's value, and clears the field.
func take[T any](field *T) (value T) {
	value, *field = *field, value
	return value
}

// rootDigest identifies the root disk by its bytes. A guest has that disk mounted, so
// another disk with the same files would not do.
func (l *launcher) rootDigest(ctx context.Context, t *template) (string, error) {
	if l.config.Root == nil {
		return t.bundle.Files[bundle.Root].SHA256, nil
	}
	const name = "sha256"
	entry, err := l.cache.Get(ctx, "digest", t.stamps, []string{name}, func(dir string) error {
		file, err := bundle.Digest(ctx, t.root)
		if err != nil {
			return err
		}
		if t.stamp() != t.stamps {
			return errRootReplaced
		}
		return os.WriteFile(filepath.Join(dir, name), []byte(file.SHA256), 0o600)
	})
	if err != nil {
		return "", err
	}
	digest, err := os.ReadFile(entry.Path(name))
	return string(digest), err
}

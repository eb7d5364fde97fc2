package dockerfile

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/sys/filetree"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/rootfs"
)

const (
	defaultTmpfs = 4 << 30
	scriptPath   = "/.dockerfile-script"
)

// mounts are those of one RUN. plan gathers what the cache's key needs, and make does the
// work, only if the step has to run.
type mounts struct {
	*stage
	inputs []string
	copies []mountedCopy
	caches map[string][]*instructions.Mount // by id

	made    []madeMount
	options []sandbox.Option
	env     []string
	closers []func()
}

// mountedCopy is a mount of files that are written to the host for one step.
type mountedCopy struct {
	target   string
	readOnly bool
	write    func(ctx context.Context, at string) error
}

// madeMount is a mount that is ready. source is empty for a tmpfs.
type madeMount struct{ source, target string }

func (m *mounts) close() {
	for _, release := range m.closers {
		release()
	}
}

func (m *mounts) plan(ctx context.Context, mount *instructions.Mount) error {
	if mount.Type == instructions.MountTypeSecret {
		return m.planSecret(mount)
	}
	if mount.Type == instructions.MountTypeSSH {
		return errors.New("an ssh mount is not supported: the sandbox cannot reach an agent")
	}
	if mount.Target == "" || m.absolute(mount.Target) == "/" {
		return fmt.Errorf("a %s mount needs a target other than /", mount.Type)
	}
	mount.Target = m.absolute(mount.Target)
	m.inputs = append(m.inputs, fmt.Sprintln(mount.Type, mount.ReadOnly, mount.SizeLimit), mount.Target, mount.Source, mount.CacheID)
	switch mount.Type {
	case instructions.MountTypeTmpfs:
		m.mount("", mount.Target, rootfs.Tmpfs(cmp.Or(mount.SizeLimit, defaultTmpfs)))
	case instructions.MountTypeCache:
		if mount.From != "" || path.Join("/", mount.Source) != "/" {
			return errors.New("from and source are not supported in a cache mount")
		}
		if m.caches == nil {
			m.caches = map[string][]*instructions.Mount{}
		}
		id := cmp.Or(mount.CacheID, mount.Target)
		m.caches[id] = append(m.caches[id], mount)
	default:
		return m.planBind(ctx, mount)
	}
	return nil
}

// planBind mounts a copy. The context itself would show what .dockerignore excludes, and would
// take the writes that a bind mount discards.
func (m *mounts) planBind(ctx context.Context, mount *instructions.Mount) error {
	var origin snapshot
	var err error
	if mount.From != "" {
		origin, err = m.origin(ctx, mount.From)
	} else {
		var src source
		if src, err = single(m.context, "the context", mount.Source); err == nil {
			origin.id, err = digest(ctx, []source{src})
		}
	}
	if err != nil {
		return err
	}
	m.inputs = append(m.inputs, origin.id)
	m.copies = append(m.copies, mountedCopy{mount.Target, mount.ReadOnly, func(ctx context.Context, at string) error {
		from, want := m.context, origin.id
		if mount.From != "" {
			files, err := openImage(ctx, origin.Image)
			if err != nil {
				return err
			}
			defer files.Close()
			from, want = files, ""
		}
		src, err := single(from, cmp.Or(mount.From, "the context"), mount.Source)
		if err != nil {
			return err
		}
		return filetree.Write(ctx, at, func(visit filetree.Visit) error {
			return visitAll(ctx, []source{src}, want, func(source) (visitor, error) { return asEntries(visit), nil })
		})
	}})
	return nil
}

// asEntries passes files on to a writer of trees, which takes no FIFOs.
func asEntries(visit filetree.Visit) visitor {
	return func(h tar.Header, content io.Reader) error {
		e := &filetree.Entry{Path: cmp.Or(h.Name, "."), Mode: h.FileInfo().Mode(), ModTime: h.ModTime, Target: h.Linkname, Size: h.Size}
		if h.Size > 0 {
			e.Content = func(put func(int64, *io.LimitedReader) error) (int64, error) {
				return h.Size, put(0, &io.LimitedReader{R: content, N: h.Size})
			}
		}
		if h.Typeflag == tar.TypeFifo {
			return nil
		}
		return visit(e)
	}
}

func (m *mounts) planSecret(mount *instructions.Mount) error {
	id := cmp.Or(mount.CacheID, mount.Source, path.Base(mount.Target))
	value, given := m.secrets[id]
	switch {
	case !given && mount.Required:
		return fmt.Errorf("the secret %q is required, and was not given", id)
	case !given:
		return nil
	}
	m.inputs = append(m.inputs, "secret", id, mount.Target)
	if mount.Env != nil {
		m.env, m.inputs = append(m.env, cmp.Or(*mount.Env, id)+"="+string(value)), append(m.inputs, *mount.Env)
		if mount.Target == "" {
			return nil
		}
	}
	m.planFile(m.absolute(cmp.Or(mount.Target, "/run/secrets/"+path.Base(id))), value, modeOf(mount, 0o400))
	return nil
}

// planScript mounts a here-document as a program, and returns its path.
func (m *mounts) planScript(script string) string {
	m.inputs = append(m.inputs, "script", script)
	m.planFile(scriptPath, []byte(script), 0o755)
	return scriptPath
}

func (m *mounts) planFile(target string, content []byte, mode fs.FileMode) {
	m.copies = append(m.copies, mountedCopy{target, true, func(_ context.Context, at string) error {
		return cmp.Or(os.WriteFile(at, content, 0o600), os.Chmod(at, mode))
	}})
}

// modeOf returns the permissions of a cache or a secret. A mount belongs to the image's root, so
// the rights of the owner and group that it names go to every user.
func modeOf(mount *instructions.Mount, mode fs.FileMode) fs.FileMode {
	if mount.Mode != nil {
		mode = fs.FileMode(*mount.Mode).Perm()
	}
	if mount.UID != nil && *mount.UID != 0 {
		mode |= mode >> 6 * 0o011
	}
	if mount.GID != nil && *mount.GID != 0 {
		mode |= mode >> 3 & 0o7
	}
	return mode
}

func (m *mounts) make(ctx context.Context) error {
	if err := m.lockCaches(ctx); err != nil {
		return err
	}
	if err := m.writeCopies(ctx); err != nil {
		return err
	}
	// The sandbox makes no mount point on the host, as one mount inside another needs.
	for _, outer := range m.made {
		for _, inner := range m.made {
			if outer.source == "" || !strings.HasPrefix(inner.target, outer.target+"/") {
				continue
			}
			if err := makeMountPoint(outer.source, beneath(outer.target, inner.target), inner.source); err != nil {
				return fmt.Errorf("the mount point %q: %w", inner.target, err)
			}
		}
	}
	return nil
}

// makeMountPoint makes a file or a directory in dir, whichever source is.
func makeMountPoint(dir, name, source string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Lstat(name); err == nil {
		return nil
	}
	if info, err := os.Stat(source); err != nil || info.IsDir() {
		return root.MkdirAll(name, 0o755)
	}
	return cmp.Or(root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(name, nil, 0o644))
}

func (m *mounts) lockCaches(ctx context.Context) error {
	// Every build locks caches in the same order, so none waits for another that waits for it.
	for _, id := range slices.Sorted(maps.Keys(m.caches)) {
		dir, release, err := m.store.CacheDir(ctx, id)
		if err != nil {
			return err
		}
		m.closers = append(m.closers, release)
		for _, mount := range m.caches[id] {
			// The call fails only if a step has given the directory to another user, which then stands.
			_ = os.Chmod(dir, modeOf(mount, 0o755))
			m.mount(dir, mount.Target, readOnlyIf(mount.ReadOnly)...)
		}
	}
	return nil
}

func (m *mounts) writeCopies(ctx context.Context) error {
	if len(m.copies) == 0 {
		return nil
	}
	root, err := state.Open(m.policy.Spec.StateDir)
	if err != nil {
		return err
	}
	dir, err := root.New()
	if err != nil {
		return err
	}
	m.closers = append(m.closers, func() { _ = state.Remove(dir, imageIDs()) }) // a later sweep tries again
	for i, c := range m.copies {
		at := filepath.Join(dir, strconv.Itoa(i))
		if err := c.write(ctx, at); err != nil {
			return err
		}
		m.mount(at, c.target, readOnlyIf(c.readOnly)...)
	}
	return nil
}

func (m *mounts) mount(source, target string, opts ...rootfs.MountOption) {
	m.made = append(m.made, madeMount{source, target})
	m.options = append(m.options, sandbox.WithMount(source, target, opts...))
}

func readOnlyIf(readOnly bool) []rootfs.MountOption {
	if readOnly {
		return []rootfs.MountOption{rootfs.ReadOnly()}
	}
	return nil
}

package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/api"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/cache"
	"github.com/sandbox/sandbox/internal/backend/microvm/erofs"
	"github.com/sandbox/sandbox/internal/backend/microvm/jail"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// The files of cache entries, which have the same names in a jail.
const (
	diskFile     = "disk.ext4"
	stateFile    = "state"
	memoryFile   = "memory"
	prefetchFile = "prefetch.json"
)

var errRootReplaced = errors.New("the root disk has been replaced since the sandbox opened")

// template is what machines are started from.
type template struct {
	bundle   *bundle.Bundle
	config   image.Config
	root     string       // the root disk
	stamps   string       // of the kernel, the initramfs and the root disk
	machine  *cache.Entry // nil unless the next three files are in the cache
	disk     string       // what each machine's own disk is a copy of
	state    string       // the snapshot's file of device and CPU state
	memory   string       // the snapshot's file of memory
	prefetch []uint32
	learning bool // the pager records its faults, to find out what to prefetch
}

func (t *template) stamp() string {
	return cache.Stamp(t.bundle.Path(bundle.Kernel)) + cache.Stamp(t.bundle.Path(bundle.Initramfs)) + cache.Stamp(t.root)
}

func (t *template) intact() bool {
	return t.stamp() == t.stamps && (t.machine == nil || t.machine.Intact())
}

// template returns the current template, which it makes again if any of its
// files has changed.
func (l *launcher) template(ctx context.Context) (t *template, err error) {
	select {
	case t = <-l.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { l.current <- t }()
	if t != nil && t.intact() {
		return t, nil
	}
	return l.load(ctx)
}

func (l *launcher) load(ctx context.Context) (*template, error) {
	c := &l.config
	b, err := bundle.Open(c.Bundle)
	if err != nil {
		return nil, err
	}
	t := &template{bundle: b, config: b.Config, root: b.Path(bundle.Root)}
	used := bundle.Files()
	if c.Root != nil {
		root, err := l.cache.Get(ctx, "root", fmt.Sprint(bundle.Format, l.rootKey), []string{bundle.Root}, func(dir string) error {
			c.Logger.InfoContext(ctx, "sandbox: making a root disk for microVMs", "image", c.Root.Lower.Dirs[0])
			return erofs.Write(ctx, filepath.Join(dir, bundle.Root), func(w io.Writer) error { return c.Root.Tar(ctx, w) })
		})
		if err != nil {
			return nil, fmt.Errorf("make a root disk of the image: %w", err)
		}
		t.config, t.root, used = bundle.ConfigOf(c.Root), root.Path(bundle.Root), []string{bundle.Kernel, bundle.Initramfs}
	}
	t.stamps = t.stamp()

	kind, names := "snapshot", []string{diskFile, stateFile, memoryFile}
	if c.Start == firecracker.Boot {
		kind, names = "disk", names[:1]
	}
	key := fmt.Sprintln(proto.Version, b.Files, t.stamps, l.binaries.Version, cache.Stamp(l.binaries.Firecracker), hostKey(),
		c.VCPUs, c.Memory, c.diskSize(), l.cmdline)
	t.machine, err = l.cache.Get(ctx, kind, key, names, func(dir string) error {
		// The key holds the files' stamps, so a changed file is verified again.
		if err := b.Verify(ctx, used...); err != nil {
			return err
		}
		return l.firstBoot(ctx, *t, dir)
	})
	if err != nil {
		return nil, err
	}
	t.disk, t.state, t.memory = t.machine.Path(diskFile), t.machine.Path(stateFile), t.machine.Path(memoryFile)
	if c.Start == firecracker.RestoreUFFD {
		if t.prefetch, err = l.workingSet(ctx, t); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// firstBoot proves that the guest runs here, and leaves in dir what later ones
// start from.
func (l *launcher) firstBoot(ctx context.Context, t template, dir string) error {
	c := &l.config
	c.Logger.InfoContext(ctx, "sandbox: booting a microVM for the first time", "bundle", c.Bundle, "kernel", t.bundle.Release)
	t.disk = filepath.Join(dir, diskFile)
	if err := formatDisk(ctx, t.disk, c.diskSize()); err != nil {
		return err
	}
	var outputs []jail.File
	if c.Start != firecracker.Boot {
		for _, name := range []string{stateFile, memoryFile} {
			outputs = append(outputs, jail.File{Name: name, Source: filepath.Join(dir, name), Writable: true})
			if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
				return err
			}
		}
	}
	m, err := l.launch(ctx, &t, firecracker.Boot, outputs)
	if errors.Is(err, errBoot) {
		return unsupported(fmt.Errorf("%w\nthis bundle has never run on this host", err),
			"check that its KVM can run ordinary guests, and that the kernel has the options in docs/microvm.md")
	} else if err != nil {
		return err
	}
	defer m.Close()
	if c.Start == firecracker.Boot {
		return nil
	}
	// The snapshot has a sandbox ready for each of the two default shapes: with
	// paths and without. The second round does what the first left for later.
	for _, s := range slices.Repeat([]spec.Spec{m.blank(spec.Spec{Workspace: &spec.Workspace{}}), {}}, 2) {
		if err := m.warm(ctx, s); err != nil {
			return err
		}
	}
	if err := m.client.Quiesce(ctx); err != nil {
		return err
	}
	saving, cancel := context.WithTimeout(ctx, c.snapshotTimeout())
	defer cancel()
	m.client.Close() // a paused guest is not a hung one
	if err := m.api.Snapshot(saving, api.Diff, "/"+stateFile, "/"+memoryFile); err != nil {
		return m.explain(fmt.Errorf("take a snapshot: %w", err))
	}
	// The disk has to be as the paused guest believes it to be.
	if err := os.Remove(t.disk); err != nil {
		return err
	}
	return copySparse(ctx, t.disk, filepath.Join(m.dir, diskFile))
}

// workingSet returns the pages of memory that a clone needs up to its first
// command's end, which it learns by running one.
func (l *launcher) workingSet(ctx context.Context, t *template) ([]uint32, error) {
	entry, err := l.cache.Get(ctx, "prefetch", t.machine.ID(), []string{prefetchFile}, func(dir string) error {
		learner := *t
		learner.learning = true
		m, err := l.launch(ctx, &learner, firecracker.RestoreUFFD, nil)
		if err != nil {
			if errors.Is(err, errRestore) {
				t.machine.Discard()
			}
			return err
		}
		defer m.Close()
		if err := m.rehearse(ctx, spec.Spec{}); err != nil {
			return err
		}
		// In the file's order, neighbours are copied by one call.
		data, err := json.Marshal(slices.Sorted(slices.Values(m.pager.Faulted())))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, prefetchFile), data, 0o600)
	})
	if err != nil {
		return nil, err
	}
	var pages []uint32
	data, err := os.ReadFile(entry.Path(prefetchFile))
	if err == nil {
		err = json.Unmarshal(data, &pages)
	}
	return pages, err
}

// imageDir returns a copy of a directory of the machine's root disk, for its changes
// to be compared with. The guest is not trusted to say what was there.
func (m *Machine) imageDir(ctx context.Context, dir string) (string, error) {
	m.extracting.Lock()
	defer m.extracting.Unlock()
	if err := m.client.Err(); err != nil {
		return "", err
	}
	done, part := filepath.Join(m.dir, "lower"), filepath.Join(m.dir, "part")
	if _, err := os.Stat(done); err == nil {
		return done, nil
	}
	if m.template.stamp() != m.template.stamps {
		return "", errRootReplaced
	}
	if err := errors.Join(os.RemoveAll(part), erofs.Extract(ctx, m.template.root, dir, part)); err != nil {
		return "", fmt.Errorf("read %s from the root disk: %w", dir, err)
	}
	return done, os.Rename(part, done)
}

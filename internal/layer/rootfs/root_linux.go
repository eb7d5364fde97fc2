package rootfs

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/rootfs/warm"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

const (
	gapSingleID      spec.GapID = "single-id"
	gapDiskOvershoot spec.GapID = "disk-overshoot"
	gapDiskUnbounded spec.GapID = "disk-unbounded"
)

// Config is what a Root is made from.
type Config struct {
	Spec  *spec.Spec
	Local view.Local
	Image *image.Lease // nil for the host's system directories
	// ImageName tells the image from others, as checkpoint.Origin needs.
	ImageName string
	// Mounts says that sandboxes have a mount namespace.
	Mounts bool
	// Landlock says that sandboxes without one are confined by Landlock.
	Landlock bool
	// UID and GID are the commands' ids inside, and IDs maps them to the host's.
	UID, GID uint32
	IDs      ids.Map
	// Privileged is as in mounts.Host.
	Privileged bool
	// NoUppers says that the state directory cannot hold an overlay's upper layer.
	NoUppers bool
	// Roots, if not nil, returns certificates in DER for the system's trust stores. With an
	// image it is called for each sandbox.
	Roots func() [][]byte
}

// Root is the part of the layer that does not change between sandboxes.
type Root struct {
	config Config
	view   *view.Policy
	mounts *mounts.Host // nil without a mount namespace
	caches *warm.Caches // nil unless they last

	hostTrust []truststore.File // empty with an image

	// last is the latest view that sandboxes can share.
	last atomic.Pointer[lookResult]

	// Survey sets these.
	Surveyed    Sight
	unprotected []string
	needsState  bool // each sandbox gets a state directory on disk
}

// New prepares the layer. Call AddFiles, if at all, and then Survey.
func New(c Config) *Root {
	v := view.Config{
		Spec: viewed(c.Spec), Local: c.Local, Mounts: c.Mounts, Scratch: c.Spec.HostScratch && !c.Mounts && c.Landlock,
		Overlays: c.Mounts && c.Spec.On(spec.Overlay) && !c.NoUppers, RootCaller: c.IDs.ByRoot(), NoUppers: c.NoUppers,
	}
	if c.IDs.Kind == ids.Borrowed {
		v.Borrowed = new(c.commandsOwner())
	}
	if c.Image != nil {
		v.Image, v.Lower, v.Dirs = c.Image.Lower.Dirs[0], c.Image.Lower, append([]string{c.Image.WorkingDir, c.Image.Home}, c.Image.Config.Volumes...)
	}
	r := &Root{config: c}
	if c.Mounts {
		r.mounts = &mounts.Host{
			Map: c.IDs, UID: c.UID, GID: c.GID, Image: v.Image, Lower: v.Lower, Privileged: c.Privileged, SetID: c.Spec.DockerCompat,
			TempSize: cmp.Or(c.Spec.Namespaces.TempSize, c.Spec.DiskLimit),
		}
	}
	v.WritesCache, v.OwnCaches, v.Unconfined = r.writesCache, r.openCaches(), !c.Mounts && !c.Landlock
	r.view = view.New(v)
	if c.Roots != nil && c.Image == nil {
		r.trustOnHost()
	}
	if c.Mounts {
		r.mounts.Hardware, r.mounts.Network = r.view.Hardware(), r.view.ShowsNetwork()
	}
	return r
}

// viewed returns the spec that a view is made from. A disabled sandbox withholds
// nothing, so its grants must not conflict with anything either.
func viewed(s *spec.Spec) *spec.Spec {
	if !s.Disabled {
		return s
	}
	open := *s
	open.Grants = nil
	if open.Workspace != nil {
		open.Workspace = &spec.Workspace{Dir: open.Workspace.Dir}
	}
	return &open
}

// Home is the commands' home directory, as they see it in a sandbox with mounts.
func (r *Root) Home() string {
	if r.config.Image != nil {
		return r.config.Image.Home
	}
	return r.view.Home
}

// AddFiles puts generated files in every sandbox that has mounts, by their paths inside.
func (r *Root) AddFiles(files map[string][]byte) { r.view.AddFiles(files) }

// Survey takes a first view of the host's files. That checks the grants, and shows
// what each sandbox will need.
func (r *Root) Survey() (*view.View, error) {
	r.Surveyed = r.Look(r.config.Spec)
	seen := r.Surveyed.view
	if r.Surveyed.err != nil {
		return nil, r.Surveyed.err
	}
	if git := seen.Repository; r.config.NoUppers && git != nil && git.Overlaid {
		return nil, NoUppers(fmt.Sprintf("%s without %s", spec.WorkspaceCommits, spec.WorkspaceCopyOnWrite), r.config.Spec)
	}
	r.unprotected = seen.Lost
	r.needsState = !r.config.Mounts || r.config.Image != nil || hasOverlay(seen)
	return seen, nil
}

func hasOverlay(seen *view.View) bool {
	return slices.ContainsFunc(seen.Nodes, func(n *view.Node) bool { return n.Kind == view.Overlay })
}

// Fixed reports whether the policy's view depends on none of the host's paths that
// may change, so that a sandbox can be sealed before anyone asks for it.
func (r *Root) Fixed() bool { return r.view.Fixed() }

// NeedsOverlay reports whether the policy cannot run without an overlay mount.
func (r *Root) NeedsOverlay() bool {
	return r.config.Image != nil || r.config.Spec.CopyOnWrite() && !r.copies(r.config.Spec)
}

// MeasuresDisk reports whether the policy limits directories on disk.
func (r *Root) MeasuresDisk() bool {
	return r.config.Spec.DiskLimit > 0 && r.needsState && !r.config.Spec.Disabled
}

// Unprotected lists the paths that only mounts could have masked or made read-only.
func (r *Root) Unprotected() []string { return r.unprotected }

// Env returns the variables that every command starts with. seen is from Survey.
func (r *Root) Env(seen *view.View, user string, f spec.InForce) []string {
	env := []string{"PATH=" + view.DefaultPath, "HOME=" + r.Home(), "USER=" + user, "LANG=C.UTF-8"}
	switch {
	case r.config.Image != nil:
		env = spec.MergeEnv(env, r.config.Image.Env)
	case !f.Namespaces && !f.Landlock.On(): // commands see every directory
		env[0] = "PATH=" + cmp.Or(os.Getenv("PATH"), view.DefaultPath)
	default:
		env[0] = "PATH=" + seen.Path()
	}
	return env
}

// Close frees what the root holds.
func (r *Root) Close() {
	if r.mounts != nil {
		r.mounts.Close()
	}
	if r.caches != nil {
		r.caches.Close()
		r.caches = nil
	}
}

// Describe fills in the overlay row of a report.
func (r *Root) Describe(row *spec.LayerStatus) {
	c := &r.config
	var uses []string
	if c.Image != nil {
		uses = append(uses, "the image's root")
	}
	copied := "the workspace is a copy"
	if c.NoUppers && !c.Spec.Copies() {
		copied += ", because the state directory cannot hold an overlay's changes"
	}
	if c.Spec.CopyOnWrite() && !r.copies(c.Spec) {
		uses = append(uses, "the workspace")
	}
	switch {
	case r.copies(c.Spec) && len(uses) > 0:
		row.Enforce("copy-on-write over " + uses[0] + "; " + copied)
	case r.copies(c.Spec) && r.reach() == workcopy.Unconfined:
		row.How = copied + ", but nothing keeps commands from the original"
		return
	case r.copies(c.Spec):
		row.Enforce(copied)
	case !c.Mounts:
		return
	case len(uses) > 0:
		row.Enforce("copy-on-write over " + strings.Join(uses, " and "))
	case r.needsState:
		row.How = "only for toolchain caches, which are read-only where it fails"
	}
	row.AddGapIf(c.Image != nil && c.IDs.Kind == ids.Single, gapSingleID,
		"only one id is mapped, so chown and changing user fail; give this user a range in /etc/subuid and /etc/subgid, and install newuidmap")
	if c.Mounts { // otherwise the namespaces row has it
		r.DescribeDiskLimit(row)
	}
	row.AddGapIf(row.Enforced && c.Spec.DiskLimit == 0, gapDiskUnbounded, fmt.Sprintf("what is written to disk is not bounded without %s", spec.WithDiskLimit))
}

// DescribeDiskLimit adds the gap of a limit that is kept by measuring, if there is one.
func (r *Root) DescribeDiskLimit(row *spec.LayerStatus) {
	row.AddGapIf(r.MeasuresDisk(), gapDiskOvershoot,
		"the disk limit is kept by measuring and then killing the sandbox's processes, so each command can overshoot it "+
			"by 4 MiB and about 10 ms of writing, or by a file that an overlay copies up; one that hides its writes on purpose can go further")
}

package policy

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
	"github.com/sandbox/sandbox/seccomp"
)

const dockerProfile = "docker"

// Options converts the policy to options for [sandbox.New], which does the remaining
// checks. It reads the secrets from the environment, reads the files that the policy
// names, and opens the image. The options in more apply to opening the image, after
// the policy's own.
//
// If a command could write to the file that [Load] read, the options make that file
// read-only, so that one run cannot widen the policy of the next. This protection
// needs namespaces.
func (p *Policy) Options(ctx context.Context, more ...oci.Option) ([]sandbox.Option, error) {
	p, err := p.withHomeExpanded()
	if err != nil {
		return nil, &spec.PolicyError{Err: err}
	}
	opts := append(p.general(), p.layers()...)
	for _, part := range []func() (sandbox.Option, error){p.Workspace.option, p.Seccomp.option, p.Network.option, p.Network.hosts, p.VM.option} {
		opt, err := part()
		if err != nil {
			return nil, &spec.PolicyError{Err: err}
		}
		if opt != nil {
			opts = append(opts, opt)
		}
	}
	if file := p.exposedFile(); file != "" {
		opts = append(opts, sandbox.WithReadOnly(file))
	}
	if p.Image.Ref == "" && (p.Image.Platform != "" || p.Image.Pull != "") {
		return nil, &spec.PolicyError{Err: errors.New("a platform or a pull rule needs an image")}
	}
	if p.Image.Ref == "" || slices.Contains(p.Without, sandbox.Overlay) {
		return opts, nil
	}
	img, err := oci.Open(ctx, p.Image.Ref, append(p.Image.options(), more...)...)
	if err != nil {
		return nil, err
	}
	return append(opts, sandbox.WithOverlay(img)), nil
}

// list collects the options whose settings are not at their defaults.
type list[O any] []O

func (l *list[O]) add(set bool, opt O) {
	if set {
		*l = append(*l, opt)
	}
}

func (p *Policy) general() []sandbox.Option {
	opts := list[sandbox.Option]{
		sandbox.WithEnv(p.Env...), sandbox.Without(p.Without...), sandbox.Optional(p.Optional...),
		sandbox.WithReadOnly(p.Files.ReadOnly...), sandbox.WithReadWrite(p.Files.ReadWrite...), sandbox.WithHidden(p.Files.Hidden...),
		sandbox.WithUnmasked(p.Files.Unmasked...), sandbox.WithPool(p.Pool), sandbox.WithTimeout(time.Duration(p.Limits.Timeout)),
	}
	opts = append(opts, sandbox.WithCommandLimits(sandbox.Limits{
		CPUTime: time.Duration(p.Limits.CPUTime), Stack: int64(p.Limits.Stack), FileSize: int64(p.Limits.FileSize),
		OpenFiles: p.Limits.OpenFiles, Output: int64(p.Limits.MaxOutput),
	}))
	opts.add(p.User != "", sandbox.WithUser(p.User))
	opts.add(p.Toolchains != nil && *p.Toolchains, sandbox.WithToolchains())
	opts.add(p.Files.HostScratch, sandbox.WithHostScratch())
	opts.add(p.DockerCompat, sandbox.WithDockerCompat())
	for _, m := range p.Files.Mounts {
		opts = append(opts, m.option())
	}
	for _, t := range p.Files.Tmpfs {
		opts = append(opts, sandbox.WithMount("", t.Target, rootfs.Tmpfs(int64(t.Size))))
	}
	opts.add(p.Explain, sandbox.WithExplain())
	opts.add(p.Disabled, sandbox.Disabled())
	opts.add(p.FromEnv, sandbox.FromEnv())
	opts.add(p.StateDir != "", sandbox.WithStateDir(p.StateDir))
	opts.add(p.Events != "", sandbox.WithEventLog(p.Events))
	opts.add(p.Network.Host, sandbox.WithHostNetwork())
	opts.add(p.Limits.Disk != 0, sandbox.WithDiskLimit(int64(p.Limits.Disk)))
	opts.add(p.Limits.Output != 0, sandbox.WithOutputLimit(int(p.Limits.Output)))
	return opts
}

func (p *Policy) layers() []sandbox.Option {
	var ns list[namespaces.Option]
	ns.add(p.Namespaces.Hostname != "", namespaces.Hostname(p.Namespaces.Hostname))
	ns.add(p.Namespaces.TempSize != 0, namespaces.TempSize(int64(p.Namespaces.TempSize)))

	l := p.Landlock
	var rules list[landlock.Option]
	rules.add(len(l.ReadOnly) > 0, landlock.ReadOnly(l.ReadOnly...))
	rules.add(len(l.ReadWrite) > 0, landlock.ReadWrite(l.ReadWrite...))
	// An empty list is passed on, so that the option rejects it. Dropping it here
	// would allow every port.
	rules.add(l.ConnectTCP != nil, landlock.ConnectTCP(l.ConnectTCP...))
	rules.add(l.BindTCP != nil, landlock.BindTCP(l.BindTCP...))
	rules.add(l.MinABI != 0, landlock.MinABI(l.MinABI))

	limits := cgroup.Limits{
		Memory: int64(p.Limits.Memory), CPUs: p.Limits.CPUs, PIDs: p.Limits.PIDs, Parent: p.Limits.CgroupParent,
		CPUSet: p.Limits.CPUSet, OOMKillOne: p.Limits.OOMKillOne,
	}
	opts := list[sandbox.Option]{sandbox.WithNamespaces(ns...), sandbox.WithCgroup(limits)}
	opts.add(len(rules) > 0, sandbox.WithLandlock(rules...)) // naming the layer has a meaning of its own
	return opts
}

func (w Workspace) option() (sandbox.Option, error) {
	if w.None || w == (Workspace{Merge: w.Merge}) {
		return nil, nil
	}
	if w.Path == "" {
		return nil, errors.New("the workspace has settings but no path")
	}
	var opts list[rootfs.WorkspaceOption]
	opts.add(w.At != "", rootfs.At(w.At))
	opts.add(w.CopyOnWrite, rootfs.CopyOnWrite())
	opts.add(w.Copy, rootfs.Copy())
	opts.add(w.Commits, rootfs.Commits())
	opts.add(w.WritableGit, rootfs.WritableGit())
	opts.add(w.InImage, rootfs.InImage())
	return sandbox.WithWorkspace(w.Path, opts...), nil
}

func (s Seccomp) option() (opt sandbox.Option, err error) {
	profile := seccomp.Default()
	switch {
	case s.Profile == dockerProfile:
		profile = seccomp.Docker()
	case s.Profile != "":
		profile, err = seccomp.Load(s.Profile)
		if err != nil {
			return nil, err
		}
	case len(s.Allow)+len(s.Deny) == 0 && !s.Libseccomp:
		return nil, nil // even a default WithSeccomp would override a profile that FromEnv finds
	}
	if s.Libseccomp {
		profile = profile.WithLibseccomp()
	}
	return sandbox.WithSeccomp(profile.Allow(s.Allow...).Deny(s.Deny...)), nil
}

func (v VM) option() (sandbox.Option, error) {
	if v == (VM{}) {
		return nil, nil
	}
	if v.Bundle == "" {
		return nil, errors.New("the microVM has settings but no bundle")
	}
	return sandbox.WithMicroVM(firecracker.Config{
		Bundle: v.Bundle, VCPUs: v.VCPUs, Memory: int64(v.Memory), Start: v.Start, Timeout: time.Duration(v.Timeout),
		Firecracker: v.Firecracker, Jailer: v.Jailer, CacheDir: v.CacheDir,
	}), nil
}

func (i Image) options() []oci.Option {
	opts := list[oci.Option]{oci.WithStore(i.Store), oci.WithPlatform(i.Platform), oci.WithLimits(int64(i.MaxSize), i.MaxEntries)}
	opts.add(i.Pull != "", oci.WithPull(i.Pull))
	return opts
}

// exposedFile returns the path of the policy file if a command could write to it and
// a read-only mount can prevent that. Otherwise it returns "".
func (p *Policy) exposedFile() string {
	if p.file == "" || p.Disabled || slices.Contains(slices.Concat(p.Without, p.Optional), sandbox.Namespaces) {
		return ""
	}
	file, err := filepath.EvalSymlinks(p.file)
	if err != nil {
		return ""
	}
	writable := slices.Clone(p.Files.ReadWrite)
	for _, m := range p.Files.Mounts {
		if !m.ReadOnly {
			writable = append(writable, m.Source)
		}
	}
	if w := p.Workspace; w.Path != "" && !w.None && !w.InImage {
		writable = append(writable, w.Path)
	}
	// A read-only grant would reveal the file if it is hidden, and would contradict a
	// writable grant that names the file itself.
	exposed := slices.ContainsFunc(writable, func(dir string) bool { return relative(dir, file) != "" })
	hidden := slices.ContainsFunc(p.Files.Hidden, func(entry string) bool { return hides(entry, file, writable) })
	named := slices.ContainsFunc(writable, func(path string) bool { return relative(path, file) == "." })
	if !exposed || hidden || named {
		return ""
	}
	return file
}

// hides reports whether a hidden path or pattern covers a file in one of the grants.
func hides(entry, file string, grants []string) bool {
	if relative(entry, file) != "" {
		return true
	}
	pattern, err := glob.Parse(entry, func(string) bool { return true })
	if err != nil || pattern.Existed {
		return false
	}
	for _, route := range pattern.Routes {
		dirs, tail := []string{route.Dir}, route.Tail
		if route.Dir == "" {
			dirs, tail = grants, glob.AtAnyDepth(tail)
		}
		for _, dir := range dirs {
			if name := relative(dir, file); name != "" && glob.Covers(tail, name) {
				return true
			}
		}
	}
	return false
}

// relative returns the path of file relative to dir, or "" if file is outside dir.
// It resolves the symlinks in dir, and expects file to have none.
func relative(dir, file string) string {
	dir, err := absolute(dir, ".")
	if err != nil {
		return ""
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return ""
	}
	rest, within := pathname.Cut(file, dir)
	if !within {
		return ""
	}
	return filepath.Join(".", rest)
}

package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/kernel"
)

// processCeiling bounds a sandbox that was given no process limit. It is far
// above a parallel build's needs, and far below what hurts a host.
const processCeiling = 4096

// trustFolder holds the certificates of an egress policy, inside.
const trustFolder = "/.sandbox/trust"

// compile also proves a set-up with namespaces on this host.
func (e *Engine) compile(ctx context.Context, namespaces bool) (err error) {
	e.closeMounts()
	c := &compiled{namespaces: namespaces, egress: e.gateway != nil}
	e.compiled = c
	if !namespaces {
		if err := e.checkWithoutNamespaces(); err != nil {
			return err
		}
	}
	if c.user, err = e.findUser(); err != nil {
		return err
	}
	e.compileView()
	seen, err := c.view.Look()
	if err != nil {
		return err
	}
	c.lost = seen.Lost
	c.needsState = !namespaces || e.lease != nil ||
		slices.ContainsFunc(seen.Nodes, func(n *view.Node) bool { return n.Kind == view.Overlay })
	if e.uses(spec.Landlock) {
		c.ruleset = landlock.New(e.abi, e.Spec.Landlock, !namespaces && !e.Spec.HostNetwork)
	}
	e.compileCeiling()
	if !e.Spec.Disabled {
		c.cores = prepareCoreDumps()
	}
	if !namespaces {
		return e.compileForCommands(seen)
	}
	c.mounts = &mounts.Host{
		Map: c.user.ids, UID: c.user.uid, GID: c.user.gid, Image: c.view.Image,
		TempSize: cmp.Or(e.Spec.Namespaces.TempSize, e.Spec.DiskLimit),
	}
	// The proof mostly waits for its helper.
	var proof error
	var proving sync.WaitGroup
	proving.Go(func() { proof = e.prove(ctx) })
	err, mapping := e.compileForCommands(seen), e.checkIDMaps(ctx, seen)
	proving.Wait()
	// A host that has no namespaces at all should say that, not that it cannot map ids.
	return cmp.Or(err, proof, mapping)
}

// compileForCommands makes what no step of the set-up reads.
func (e *Engine) compileForCommands(seen *view.View) (err error) {
	e.compileEnv(seen)
	if e.uses(spec.Seccomp) {
		if e.filter, err = e.compileFilter(); err != nil {
			return fmt.Errorf("seccomp: %w", err)
		}
	}
	return nil
}

// checkWithoutNamespaces refuses what Landlock and seccomp cannot do alone.
func (e *Engine) checkWithoutNamespaces() error {
	s := &e.Spec
	switch {
	case s.Disabled:
		return nil
	case e.Image != nil:
		return spec.Conflict("an image needs namespaces")
	case s.CopyOnWrite():
		return spec.Conflict("a copy-on-write workspace needs namespaces")
	case s.User != "":
		return spec.Conflict("WithUser needs namespaces")
	}
	for _, g := range s.Grants {
		if g.Access != spec.ReadWrite && !e.uses(spec.Landlock) {
			return spec.Conflict(fmt.Sprintf("keeping %s %s needs namespaces or Landlock", g.Path, g.Access))
		}
	}
	if e.Egress == nil {
		return nil
	}
	// Landlock admits only the proxy's port, and seccomp only TCP.
	const reason = "without namespaces, an egress policy needs both Landlock and seccomp"
	switch {
	case !s.On(spec.Landlock) || !s.On(spec.Seccomp):
		return spec.Conflict(reason)
	case e.uses(spec.Seccomp) && e.abi >= landlock.ABITCP:
		return nil
	}
	e.egress = false
	return e.drop(spec.Egress, &spec.UnsupportedError{
		Layer:  spec.Egress,
		Cause:  fmt.Errorf("%s, with Landlock ABI %d (this host gives %d)", reason, landlock.ABITCP, e.abi),
		Remedy: "use Linux 6.7 or later, or pass sandbox.Optional(sandbox.Egress) to run with no network",
	})
}

func (e *Engine) compileView() {
	c := view.Config{Spec: &e.Spec, Local: e.Local, Mounts: e.namespaces, Overlays: e.namespaces && e.uses(spec.Overlay)}
	c.Stranger = e.user.ids.Kind == ids.Shifted
	if e.Spec.Disabled {
		// Nothing is withheld, so there is nothing for grants to conflict with.
		open := e.Spec
		if open.Grants = nil; open.Workspace != nil {
			open.Workspace = &spec.Workspace{Dir: open.Workspace.Dir}
		}
		c.Spec = &open
	}
	if e.lease != nil {
		c.Image, c.Folders = e.lease.Dir, []string{e.lease.WorkingDir, e.lease.Home}
	}
	e.view = view.New(c)
	if e.lease == nil {
		e.user.home = e.view.Home
	}
	if !e.namespaces {
		return
	}
	files := e.networkFiles()
	if e.lease == nil {
		files["/etc/passwd"], files["/etc/group"] = e.user.accountFiles()
	}
	if e.egress && e.gateway.HasFiles() {
		for name, content := range e.gateway.Files(nil) {
			files[trustFolder+"/"+name] = content
		}
	}
	maps.Copy(files, e.Files)
	e.view.AddFiles(files)
}

func (e *Engine) hostname() string { return cmp.Or(e.Spec.Namespaces.Hostname, "sandbox") }

func (e *Engine) networkFiles() map[string][]byte {
	hosts := []byte("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	// With nothing listening there, a lookup fails at once.
	resolver := []byte("nameserver 127.0.0.1\n")
	switch {
	case e.egress:
		resolver = []byte("nameserver " + gateway.DNSAddr.String() + "\n")
	case e.Spec.HostNetwork:
		// Copies, since the host's files are often links into /run.
		if data, err := os.ReadFile("/etc/hosts"); err == nil {
			hosts = append(data, '\n')
		}
		if data, err := os.ReadFile("/etc/resolv.conf"); err == nil {
			resolver = data
		}
	}
	return map[string][]byte{
		"/etc/hosts":       append(hosts, "127.0.1.1\t"+e.hostname()+"\n"...),
		"/etc/resolv.conf": resolver,
	}
}

// checkIDMaps finds out now, while Optional can still act on it, whether a root
// caller's grants can be mounted.
func (e *Engine) checkIDMaps(ctx context.Context, seen *view.View) error {
	if e.user.ids.Kind != ids.Shifted {
		return nil
	}
	for _, n := range seen.Nodes {
		if !n.Shows() || n.Kind == view.System || n.Optional {
			continue
		}
		tree, err := e.mounts.OpenTree(ctx, n)
		if errors.Is(err, client.ErrUserNamespace) {
			return e.explainNamespaces(err)
		} else if err != nil {
			return err
		}
		_ = tree.Close()
	}
	return nil
}

func (e *Engine) compileCeiling() {
	if !e.Spec.On(spec.Cgroup) || e.cgroup != nil && e.limits.PIDs > 0 {
		return
	}
	// Since Linux 5.14 the limit counts by user namespace, which makes it free.
	if e.ceiling = e.namespaces && kernel.Running().AtLeast(5, 14); e.ceiling || e.cgroup != nil {
		return
	}
	limits := cgroup.Limits{PIDs: processCeiling}
	if parent, err := cgroup.FindReady(limits); err == nil {
		e.cgroup, e.limits = parent, limits
	}
}

func (e *Engine) compileEnv(seen *view.View) {
	env := []string{"PATH=" + view.DefaultPath, "HOME=" + e.user.home, "USER=" + e.user.name, "LANG=C.UTF-8"}
	switch {
	case e.lease != nil:
		env = spec.MergeEnv(env, e.lease.Env)
	case !e.namespaces && !e.uses(spec.Landlock):
		env[0] = "PATH=" + cmp.Or(os.Getenv("PATH"), view.DefaultPath)
	default:
		env[0] = "PATH=" + seen.Path()
	}
	e.env = spec.MergeEnv(env, e.view.Env())
}

// writesHost reports whether commands can write to any host folder for real.
func (e *Engine) writesHost() bool {
	return e.Spec.Workspace != nil && !e.Spec.CopyOnWrite() ||
		slices.ContainsFunc(e.Spec.Grants, func(g spec.Grant) bool { return g.Access == spec.ReadWrite })
}

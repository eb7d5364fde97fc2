package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// sandboxFlags are the flags that run and mcp share.
type sandboxFlags struct {
	policy         *policyFlags
	review         review
	published      publisher
	session        string
	quiet, verbose bool
	// commandNext says that one command runs as soon as the sandbox is made.
	commandNext bool
}

func newSandboxFlags(set *pflag.FlagSet) *sandboxFlags {
	f := &sandboxFlags{}
	set.StringVar(&f.session, "session", "", "work in the lasting session `NAME`, where each run can be undone; implies --cow")
	f.review.declare(set)
	f.policy = newPolicyFlags(set)
	set.BoolVarP(&f.quiet, "quiet", "q", false, "print no denials, warnings or hints")
	set.BoolVarP(&f.verbose, "verbose", "v", false, "log each network decision")
	return f
}

// load returns the policy with the command line's defaults. With --session it also
// locks that session, until release.
func (f *sandboxFlags) load(ctx context.Context) (*policy.Policy, error) {
	p, err := f.policy.load()
	if err != nil {
		return nil, err
	}
	if p.Toolchains == nil {
		p.Toolchains = new(true)
	}
	p.Pool = 0 // this program opens only one sandbox
	if f.policy.set.Changed("session") {
		f.review.lasting, err = claimSession(ctx, f.session, true)
		if err != nil {
			return nil, err
		}
	}
	l := f.review.lasting
	if w := &p.Workspace; w.Path == "" && !w.None && !w.InImage && (l == nil || l.record.Draft) {
		if err := checkCurrentDir(); err != nil {
			return nil, err
		}
		w.Path = "."
	}
	if l != nil {
		if err := l.inherit(ctx, p, f.policy); err != nil {
			return nil, err
		}
	}
	return p, f.review.prepare(p)
}

// release undoes load, once the sandbox is closed.
func (f *sandboxFlags) release() {
	f.published.close()
	if f.review.lasting != nil {
		f.review.lasting.release()
	}
}

// checkCurrentDir refuses to default to a workspace that would expose far too
// much, such as the home directory.
func checkCurrentDir() error {
	here, err := os.Stat(".")
	if err != nil {
		return fmt.Errorf("the current directory cannot be the workspace: %w", err)
	}
	home, _ := os.UserHomeDir()
	for _, wide := range [][2]string{{"/", "the root directory"}, {home, "your home directory"}, {"/home", "every home directory"}} {
		if info, err := os.Stat(wide[0]); err == nil && os.SameFile(here, info) {
			return fmt.Errorf("the workspace would be %s; run from a project's directory, pass --no-workspace, or insist with `-w .`", wide[1])
		}
	}
	return nil
}

func (f *sandboxFlags) newSandbox(ctx context.Context, p *policy.Policy) (*sandbox.Sandbox, error) {
	bar := newProgress(p.Image.Ref)
	opts, err := p.Options(ctx, oci.WithProgress(func(at oci.Progress) { bar.set(at.Done, at.Total) }))
	bar.finish()
	if mistake, ok := errors.AsType[*spec.PolicyError](err); ok && len(f.policy.files) == 0 {
		return nil, mistake.Err // the user gave only flags, and knows of no policy
	}
	if err != nil {
		return nil, err
	}
	opts = slices.Insert(opts, 0, sandbox.WithEnv(userEnv(p)...))
	opts = append(opts, sandbox.AllowSyscalls(f.policy.allowedCalls...))
	if f.verbose {
		opts = append(opts, sandbox.WithLogger(slog.New(slog.NewTextHandler(ownStderr, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	}
	making := context.Background()
	if f.commandNext {
		making = spec.WithCaches(spec.WithCommandNext(making), f.caches(p))
	}
	sb, err := sandbox.NewContext(making, append(watchHosts(p), opts...)...)
	if err != nil {
		return nil, err
	}
	report := sb.Report()
	for _, text := range slices.Concat(f.policy.warnings, report.Warnings) {
		f.warn("%s", printable(text))
	}
	layers := report.Layers
	for _, l := range layers {
		if l.Cause != "" && slices.Contains(p.Optional, l.Layer) {
			f.warn("running without %s: %s", l.Layer, l.Cause)
		}
	}
	// A cgroup limits resources, but restricts no access.
	confines := func(l sandbox.LayerReport) bool { return l.Enforced && l.Layer != sandbox.Cgroup }
	if !p.Disabled && !slices.ContainsFunc(layers, confines) {
		f.warn("running unconfined: no isolation layer is in force")
	}
	return sb, nil
}

// caches says where `sandbox run` keeps its toolchain caches. Without a cache directory it keeps none.
func (f *sandboxFlags) caches(p *policy.Policy) spec.Caches {
	dir, err := os.UserCacheDir()
	if err != nil || !filepath.IsAbs(dir) {
		return spec.Caches{}
	}
	return spec.Caches{Base: filepath.Join(dir, "sandbox", "workspaces"), Discard: p.FreshCaches, HomeLasts: f.review.lasting != nil}
}

// watchHosts gives --explain an egress gateway that refuses everything, because only
// a gateway learns which hosts a command tried to reach. If the policy has network
// rules, its own gateway replaces this one. Without namespaces, a gateway would
// listen on a host port, and --explain must not open anything.
func watchHosts(p *policy.Policy) []sandbox.Option {
	if !p.Explain || p.Network.Host || p.Disabled || p.VM.Bundle != "" ||
		slices.Contains(slices.Concat(p.Without, p.Optional), sandbox.Namespaces) {
		return nil
	}
	return []sandbox.Option{sandbox.WithEgressPolicy(egress.Policy{Proxy: egress.Direct})}
}

func (f *sandboxFlags) warn(format string, args ...any) {
	if !f.quiet {
		say(format, args...)
	}
}

// closeSandbox closes sb. It prints a failure instead of returning it, so that the
// exit status stays the command's.
func closeSandbox(sb *sandbox.Sandbox) {
	if err := sb.Close(); err != nil && !errors.Is(err, sandbox.ErrClosed) {
		say("cleaning up: %s", message(err))
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func init() {
	register(command{
		name: "image build", args: "DIR", summary: "Build an image from a Dockerfile, and print its directory",
		help: `Each RUN is a sandbox. By default it has no network: allow what the build needs,
for example with --allow-preset debian,pypi.`,
		setup: func(set *pflag.FlagSet) action {
			b := &imageBuild{}
			b.declare(set)
			return b.main
		},
	})
}

// imageBuild holds the flags of `sandbox image build`.
type imageBuild struct {
	policy              *policyFlags
	file, target        string
	tags, args, secrets []string
	noCache, quiet      bool
}

func (b *imageBuild) declare(set *pflag.FlagSet) {
	set.StringVarP(&b.file, "file", "f", "", "read the Dockerfile from `FILE`, or from standard input for - (default: DIR/Dockerfile)")
	set.StringArrayVarP(&b.tags, "tag", "t", nil, "store the image as `NAME[:TAG]`")
	set.StringArrayVar(&b.args, "build-arg", nil, "give an ARG a value, or that of your variable: `KEY[=VALUE]`")
	set.StringArrayVar(&b.secrets, "build-secret", nil, "give a secret mount the content of a file: `ID=FILE`")
	set.StringVar(&b.target, "target", "", "build the stage `NAME` (default: the last)")
	set.BoolVar(&b.noCache, "no-cache", false, "run every step again")
	set.BoolVarP(&b.quiet, "quiet", "q", false, "print the output of a step only if it fails")

	// A build takes those of run's flags that mean something for a step.
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	all.SortFlags = false
	b.policy = newPolicyFlags(all)
	network := pflag.NewFlagSet("", pflag.ContinueOnError)
	(&policyFlags{set: network}).declareNetwork()
	const others = " policy env platform pull store state-dir timeout memory cpus pids disk cgroup-parent " +
		"seccomp-profile allow-syscall deny-syscall without optional events explain "
	all.VisitAll(func(f *pflag.Flag) {
		if strings.Contains(others, " "+f.Name+" ") || network.Lookup(f.Name) != nil && f.Name != "publish" {
			set.AddFlag(f)
		}
	})
}

func (b *imageBuild) main(ctx context.Context, dirs []string) error {
	if len(dirs) != 1 {
		return errors.New("give one directory: use `sandbox image build .`")
	}
	ctx, stop := interruptible(ctx)
	defer stop()
	opts, err := b.options()
	if err != nil {
		return err
	}
	steps, err := b.policyOptions(ctx)
	if err != nil {
		return err
	}
	dir := dirs[0]
	if err := pathname.ExpandHome(&dir); err != nil {
		return err
	}
	img, err := dockerfile.Build(ctx, dir, append(opts, steps...)...)
	if failure, ok := errors.AsType[*dockerfile.Error](err); ok {
		if !b.quiet {
			failure.Output = "" // it is on the screen
		}
		say("%s", message(err))
		for _, line := range describeDenials(failure.Denials) {
			say("%s", line)
		}
		if _, failed := errors.AsType[*sandbox.ExitError](err); failed {
			return exitStatus(1)
		}
		return exitStatus(exitFailed)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Println(img)
	return err
}

// options returns those of the build's own flags.
func (b *imageBuild) options() ([]dockerfile.Option, error) {
	if b.file == "-" {
		b.file = "/dev/stdin"
	}
	if err := pathname.ExpandHome(&b.file); err != nil {
		return nil, err
	}
	opts := []dockerfile.Option{dockerfile.WithFile(b.file), dockerfile.WithTarget(b.target)}
	if !b.quiet {
		opts = append(opts, dockerfile.WithOutput(os.Stderr))
	}
	if b.noCache {
		opts = append(opts, dockerfile.WithNoCache())
	}
	for _, tag := range b.tags {
		opts = append(opts, dockerfile.WithTag(tag))
	}
	for _, arg := range b.args {
		key, value, given := strings.Cut(arg, "=")
		if !given {
			value, given = os.LookupEnv(key)
		}
		if given {
			opts = append(opts, dockerfile.WithArg(key, value))
		}
	}
	for _, secret := range b.secrets {
		id, file, _ := strings.Cut(secret, "=")
		value, err := readSecret(file)
		if err != nil && id == "id" {
			return nil, errors.New("--build-secret: want ID=FILE, and not Docker's id=ID,src=FILE")
		}
		if err != nil {
			return nil, fmt.Errorf("--build-secret: %w", err)
		}
		opts = append(opts, dockerfile.WithSecret(id, value))
	}
	return opts, nil
}

func readSecret(file string) ([]byte, error) {
	const limit = 1 << 20
	if file == "" {
		return nil, errors.New("want ID=FILE")
	}
	if err := pathname.ExpandHome(&file); err != nil {
		return nil, err
	}
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	value, err := io.ReadAll(io.LimitReader(f, limit+1))
	if len(value) > limit {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB", file)
	}
	return value, err
}

// policyOptions returns the options for the steps' sandboxes and for the store. One policy
// file can serve a build and the runs of its image, so its image, workspace and user are left out.
func (b *imageBuild) policyOptions(ctx context.Context) ([]dockerfile.Option, error) {
	p, err := b.policy.load()
	if err != nil {
		return nil, err
	}
	images := p.Image
	if err := pathname.ExpandHome(&images.Store); err != nil {
		return nil, err
	}
	p.Image, p.Workspace, p.User, p.Pool = policy.Image{}, policy.Workspace{}, "", 0
	steps, err := p.Options(ctx)
	if mistake, ok := errors.AsType[*spec.PolicyError](err); ok && len(b.policy.files) == 0 {
		return nil, mistake.Err
	}
	if err != nil {
		return nil, err
	}
	opts := []dockerfile.Option{
		dockerfile.WithSandbox(refuseHosts(p)...), dockerfile.WithSandbox(steps...), dockerfile.WithSandbox(sandbox.AllowSyscalls(b.policy.allowedCalls...)),
		dockerfile.WithImages(oci.WithStore(images.Store), oci.WithPlatform(images.Platform), oci.WithLimits(int64(images.MaxSize), images.MaxEntries)),
	}
	if images.Pull != "" {
		opts = append(opts, dockerfile.WithImages(oci.WithPull(images.Pull)))
	}
	return opts, nil
}

// refuseHosts gives a build without network rules a gateway that refuses everything, as --explain
// does. Most builds download something, and a failed step can then name the hosts to allow.
func refuseHosts(p *policy.Policy) []sandbox.Option {
	explained := *p
	explained.Explain = true
	return watchHosts(&explained)
}

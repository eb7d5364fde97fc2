package dockerfile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/rootfs"
)

// Build builds an image, with dir as the build context, and returns it. The image is kept in the
// store of package oci; see [WithImages]. Any number of builds may share a store, in one process
// or in several.
//
// For a mistake in the Dockerfile or a step that fails, the error matches [*Error] with
// [errors.As]. The steps that succeeded stay in the cache.
func Build(ctx context.Context, dir string, opts ...Option) (rootfs.Image, error) {
	img, err := build(ctx, dir, opts)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return rootfs.Image(img), spec.Prefix(err)
}

// builder is the state of one Build.
type builder struct {
	*options
	*recipe
	dir      string
	context  tree
	store    *image.Store
	platform string
	policy   bridge.Policy // what the caller's sandbox options amount to
	globals  variables     // the arguments that FROM can use
	built    map[int]*stage
	opened   map[[2]string]*stage // images, by reference and platform
}

func build(ctx context.Context, dir string, opts []Option) (image.Image, error) {
	o, err := gather(opts)
	if err != nil {
		return image.Image{}, err
	}
	tags, err := parseTags(o.tags)
	if err != nil {
		return image.Image{}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return image.Image{}, fmt.Errorf("build context: %w", err)
	}
	defer root.Close()
	b := &builder{options: o, dir: dir, built: map[int]*stage{}, opened: map[[2]string]*stage{}}
	if err := b.prepare(hostTree{root}); err != nil {
		return image.Image{}, err
	}
	target := len(b.stages) - 1
	if b.target != "" {
		var found bool
		if target, found = b.find(b.target); !found {
			return image.Image{}, &Error{File: b.name, Err: fmt.Errorf("no stage is named %q", b.target)}
		}
	}
	s, err := b.stage(ctx, target)
	if err != nil {
		return image.Image{}, err
	}
	b.warnOfUnusedArgs()
	return b.publish(ctx, s, tags)
}

// warnOfUnusedArgs names the caller's arguments that no ARG declares, which are often mistyped.
func (b *builder) warnOfUnusedArgs() {
	unused := variables(maps.Clone(b.args))
	maps.DeleteFunc(unused, func(name, _ string) bool { _, global := b.globals[name]; return global || isProxy(name) })
	for _, stage := range b.stages {
		for _, command := range stage.Commands {
			if declared, ok := command.(*instructions.ArgCommand); ok {
				for _, arg := range declared.Args {
					delete(unused, arg.Key)
				}
			}
		}
	}
	for _, s := range b.built { // for the ARGs of ONBUILD triggers
		maps.DeleteFunc(unused, func(name, value string) bool { has, set := s.vars[name]; return set && has == value })
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		b.say("(no ARG is named %q, so that argument was not used)", name)
	}
}

func parseTags(tags []string) ([]string, error) {
	var refs []string
	for _, tag := range tags {
		ref, err := name.NewTag(tag)
		if err == nil && (image.IsPath(tag) || tag == "scratch") {
			err = errors.New("FROM would not take it for a name")
		}
		if err != nil {
			return nil, fmt.Errorf("tag %q: %w", tag, err)
		}
		refs = append(refs, ref.Name())
	}
	return refs, nil
}

// prepare reads the Dockerfile, and checks all that does not depend on a stage.
func (b *builder) prepare(host hostTree) (err error) {
	if b.recipe, err = host.readRecipe(b.file); err != nil {
		return err
	}
	if b.context, err = host.withoutIgnored(b.recipe, b.file != ""); err != nil {
		return err
	}
	if b.policy, err = bridge.OptionsOf[sandbox.Option]().Resolve(b.sandboxOptions(image.Image{})); err != nil {
		return err
	}
	switch {
	case b.policy.Image == nil:
		return spec.Conflict("a build needs the overlay layer")
	case b.policy.Virtual:
		return spec.Conflict("a build cannot run in a microVM")
	}
	if b.store, b.platform, err = image.StoreOf(b.images); err != nil {
		return err
	}
	b.globals = variables{"TARGETSTAGE": cmp.Or(b.target, b.stages[len(b.stages)-1].Name, "default")}
	b.globals.describePlatform("BUILD", "linux/"+runtime.GOARCH)
	b.globals.describePlatform("TARGET", b.platform)
	for predefined := range b.globals {
		b.globals[predefined] = cmp.Or(b.args[predefined], b.globals[predefined])
	}
	for _, arg := range b.leading {
		if err := b.globals.declare(arg, b.escape, b.args, b.globals); err != nil {
			return b.blame(lineOf(arg.Location()), arg.String(), err)
		}
	}
	return nil
}

// sandboxOptions returns the options of a step that runs in img. The sandbox's own user is
// root, so that the image's files have one set of owners whatever USER says.
func (b *builder) sandboxOptions(img image.Image) []sandbox.Option {
	return slices.Concat(b.sandbox, []sandbox.Option{sandbox.WithOverlay(rootfs.Image(img)), sandbox.WithDockerCompat(), sandbox.WithUser("0")})
}

// publish gives a stage's files its configuration and its names.
func (b *builder) publish(ctx context.Context, s *stage, tags []string) (image.Image, error) {
	img, err := b.configured(ctx, s.files, s.config)
	if err == nil && len(tags) == 0 {
		return b.store.Keep(ctx, img.Image)
	}
	for _, tag := range tags {
		if err == nil {
			err = b.store.Tag(ctx, img.Image, tag, b.platform)
		}
	}
	return img.Image, err
}

// configured returns an image with the files of another, and a new configuration.
func (b *builder) configured(ctx context.Context, files snapshot, c image.Config) (snapshot, error) {
	var health image.Healthcheck
	plain := c
	if c.Healthcheck != nil {
		health, plain.Healthcheck = *c.Healthcheck, nil // a pointer would print as its address
	}
	key := keyOf("config", files.id, fmt.Sprintf("%#v %#v", plain, health))
	img, found := b.store.Cached(ctx, key)
	if !found {
		var err error
		if img, err = b.store.Extend(ctx, files.Image, key, nil, c); err != nil {
			return snapshot{}, err
		}
	}
	return identify(ctx, img)
}

// snapshot is an image with its identity, on which the keys of later steps depend.
type snapshot struct {
	image.Image
	id string
}

func identify(ctx context.Context, img image.Image) (snapshot, error) {
	id, err := img.ID(ctx)
	return snapshot{img, id}, err
}

// keyOf returns the cache's key for a step with these inputs. Change the version along with
// what any step makes of the same inputs.
func keyOf(inputs ...string) string {
	const version = "dockerfile 1"
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q", version, inputs))
	return hex.EncodeToString(sum[:])
}

// blame makes err the failure of an instruction, unless it is already that of another, in
// a stage that this one needs.
func (b *builder) blame(line int, instruction string, err error) error {
	failure, located := errors.AsType[*Error](err)
	if !located {
		failure = &Error{Err: err}
	}
	if failure.File == "" {
		failure.File, failure.Line, failure.Instruction = b.name, line, instruction
	}
	return failure
}

func (b *builder) say(format string, args ...any) {
	fmt.Fprintf(b.output, format+"\n", args...)
}

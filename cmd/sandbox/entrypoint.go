package main

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs/oci"
)

var errNoCommand = errors.New("no command: use `sandbox run -c 'SCRIPT'` or `sandbox run -- COMMAND [ARG...]`")

// mayHaveImage reports whether the flags could lead to an image, before a policy file or a session is read.
func (r *run) mayHaveImage() bool {
	return slices.ContainsFunc([]string{"image", "policy", "session"}, r.policy.set.Changed)
}

func hasImage(p *policy.Policy) bool {
	return p.Image.Ref != "" && !slices.Contains(p.Without, sandbox.Overlay)
}

// useEntrypoint makes cmd the image's entrypoint and command. Their paths are written for the
// image's working directory, so they start there and not in the workspace. The image must be in the store.
func useEntrypoint(ctx context.Context, cmd *sandbox.Cmd, i policy.Image) error {
	if err := pathname.ExpandHome(&i.Ref, &i.Store); err != nil {
		return err
	}
	img, err := oci.Open(ctx, i.Ref, oci.WithStore(i.Store), oci.WithPlatform(i.Platform), oci.WithPull(oci.PullNever))
	if err != nil {
		return err
	}
	config, err := img.Config()
	if err != nil {
		return err
	}
	if slices.Equal(config.Entrypoint, []string{""}) { // Docker's way to clear it
		config.Entrypoint = nil
	}
	if cmd.Args = slices.Concat(config.Entrypoint, config.Cmd); len(cmd.Args) == 0 {
		return fmt.Errorf("%w; the image has none of its own", errNoCommand)
	}
	if config.WorkingDir != "" {
		cmd.Dir = path.Join("/", config.WorkingDir)
	}
	return nil
}

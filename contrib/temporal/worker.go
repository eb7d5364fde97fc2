package temporal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/policy"
)

// Register makes a worker serve [Execute] and [Submit]. Each job runs in a fresh
// sandbox of sb. If sb has a workspace that is not copy-on-write, all jobs share its
// files. A job that names an image, limits or a user is refused; see [RegisterPolicy].
func Register(w worker.Registry, sb *sandbox.Sandbox) { (&runner{usual: sb}).register(w) }

// RegisterPolicy is [Register] for jobs that name their own image and limits. The policy's
// limits are the ceilings of a job's, and also their defaults. Its image is the default one.
//
// images lists the other images that a job may name, as it has to spell them. In an entry, "*"
// stands for any text without a "/", as in "ghcr.io/acme/*" or "python:3.*".
//
// The options in more follow the policy's in every sandbox. The context bounds only this call.
// Close the result once the worker has stopped.
func RegisterPolicy(ctx context.Context, w worker.Registry, p *policy.Policy, images []string, more ...sandbox.Option) (io.Closer, error) {
	if p == nil {
		return nil, errors.New("temporal: the policy is nil")
	}
	for _, pattern := range images {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return nil, fmt.Errorf("temporal: %q is not an image or a pattern of images", pattern)
		}
	}
	r := &runner{policy: new(*p), images: slices.Clone(images), more: slices.Clone(more)}
	// Such a policy is whole only with a job's image.
	if awaitsImage := len(images) > 0 && p.Image.Ref == "" && needsImage(p); !awaitsImage {
		var err error
		if r.usual, err = r.compile(ctx, r.policy); err != nil {
			return nil, err
		}
	}
	r.register(w)
	return r, nil
}

func needsImage(p *policy.Policy) bool {
	return p.VM.Bundle == "" && (p.DockerCompat || p.Workspace.InImage) || p.Image.Platform != "" || p.Image.Pull != ""
}

// runner is a worker's side of the jobs.
type runner struct {
	usual *sandbox.Sandbox // for jobs with no image or limits; nil if each needs an image

	policy *policy.Policy // nil after Register
	images []string
	more   []sandbox.Option
}

func (r *runner) register(w worker.Registry) {
	w.RegisterActivityWithOptions(r.activity, activity.RegisterOptions{Name: activityName})
	w.RegisterWorkflowWithOptions(fanOut, workflow.RegisterOptions{Name: workflowName})
}

func (r *runner) Close() error {
	if r.usual == nil {
		return nil
	}
	return r.usual.Close()
}

func (r *runner) compile(ctx context.Context, p *policy.Policy) (*sandbox.Sandbox, error) {
	opts, err := p.Options(ctx)
	if err != nil {
		return nil, err
	}
	return sandbox.NewContext(ctx, append(opts, r.more...)...)
}

// sandboxFor returns r.usual, or else a sandbox that the caller has to close.
func (r *runner) sandboxFor(ctx context.Context, job Job) (*sandbox.Sandbox, error) {
	p, err := r.admit(job)
	if err != nil {
		return nil, jobError{err}
	}
	if job.Image == "" && job.Limits == (Limits{}) {
		return r.usual, nil
	}
	sb, err := r.compile(ctx, p)
	if errors.Is(err, sandbox.ErrConflict) {
		return nil, jobError{err}
	} else if err != nil {
		return nil, err
	}
	// A policy may switch a layer off, or make it optional, and its settings go with it.
	for layer, asked := range map[sandbox.Layer]bool{
		sandbox.Overlay: job.Image != "", sandbox.Cgroup: job.Limits.Memory != 0 || job.Limits.CPUs != 0 || job.Limits.PIDs != 0,
	} {
		if asked && !sb.Report().Layer(layer).Enforced {
			return nil, errors.Join(jobError{fmt.Errorf("the job needs the %s layer, which the worker runs without", layer)}, sb.Close())
		}
	}
	return sb, nil
}

// admit returns the job's policy, or says how the job asks for more than the worker gives.
func (r *runner) admit(job Job) (_ *policy.Policy, err error) {
	setsUser := slices.ContainsFunc(job.Steps, func(s Step) bool { return s.User != "" })
	if r.policy == nil {
		if job.Image != "" || job.Limits != (Limits{}) || setsUser {
			return nil, errors.New("the job names an image, limits or a user, and the worker has one fixed sandbox; it needs temporal.RegisterPolicy")
		}
		return nil, nil
	}
	p := *r.policy
	p.Pool, p.Image.Ref = 0, cmp.Or(job.Image, p.Image.Ref)
	switch {
	case p.Image.Ref != r.policy.Image.Ref && !listed(r.images, job.Image):
		return nil, fmt.Errorf("the image %.120q is not on the worker's allowlist, which is %q", job.Image, r.images)
	case job.Image == "" && r.usual == nil:
		return nil, fmt.Errorf("the worker's policy needs an image, and the job names none; its allowlist is %q", r.images)
	case setsUser && p.User != "":
		return nil, fmt.Errorf("a step names a user, and the worker's policy runs every command as %q", p.User)
	case setsUser && p.Image.Ref == "":
		return nil, errors.New("a step names a user, which needs an image")
	}
	for i, step := range job.Steps {
		if err := lower("timeout", new(p.Limits.Timeout), step.Timeout); err != nil {
			return nil, fmt.Errorf("step %d: %w", i, err)
		}
	}
	p.Limits, err = job.Limits.within(p.Limits)
	return &p, err
}

// listed reports whether an allowlist has an image. A reference may be a path on the worker, so
// a wildcard never stands for the way to another directory, and only a path matches a path.
func listed(images []string, ref string) bool {
	parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(ref, "./"), "/"), "/")
	plain := !slices.ContainsFunc(parts, func(part string) bool {
		file, _, _ := strings.Cut(part, ":") // PATH:NAME picks one image of several
		return file == "" || file == "." || file == ".."
	})
	return slices.ContainsFunc(images, func(pattern string) bool {
		matches, _ := path.Match(pattern, ref)
		return pattern == ref || plain && matches && isPath(pattern) == isPath(ref)
	})
}

func isPath(ref string) bool { return image.IsPath(ref) || strings.HasPrefix(ref, "~") }

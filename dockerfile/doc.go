// Package dockerfile builds an image from a Dockerfile, without root or a daemon.
//
//	img, err := dockerfile.Build(ctx, "./task",
//		dockerfile.WithSandbox(sandbox.WithEgressPolicy(egress.Policy{Allow: egress.PyPI()})))
//	sb, err := sandbox.New(sandbox.WithOverlay(img), sandbox.WithDockerCompat())
//
// The file is read by BuildKit's own parser. Each RUN is a sandbox under the options of
// [WithSandbox], so by default it has no network, and an egress policy can limit a build to the
// package registries that it needs. COPY reads nothing outside the context, whatever symlinks it
// meets.
//
// The result of each step is a layer in the store of package oci, and a later build with the
// same inputs reuses it. oci.Prune removes those that are no longer used.
//
// # Limits
//
// A build needs Linux with namespaces, and does not run in a microVM. Stages are built one after
// another. ADD from git, SSH mounts, devices and insecure steps are errors. A Dockerfile may be
// at most 1 MiB. docs/dockerfile.md lists all that differs from Docker.
package dockerfile

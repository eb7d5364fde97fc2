// Package oci opens container images, for sandbox.WithOverlay. It needs neither
// Docker nor root. It is apart from package rootfs so that only its importers
// link the registry client.
//
// # Open an image
//
//	img, err := oci.Open(ctx, "debian:13")
//	...
//	sb, err := sandbox.New(sandbox.WithOverlay(img))
//
// [Open] takes a registry reference, or the path of a root directory, a saved
// session, a root file system tarball, a docker save archive or an OCI layout.
// The first call checks every digest and unpacks the image into a store. Later
// calls, from any process of the same user, find it there without the network.
// [WithPull] asks the registry again. Images share the layers that they have in
// common, which are fetched once.
//
// A pull resumes a layer whose connection breaks, and waits as Retry-After says.
// It gives up on a request after six tries in a row without progress, or after
// five minutes of waiting.
//
// # Private registries
//
// Credentials come from where docker login and podman login put them, and from
// the credential helpers that Docker's configuration names.
//
// # Free disk space
//
// [List] describes the store and [Prune] empties it, sparing images in use.
//
// # Limits
//
// A cancelled pull starts again. Device nodes are left out, and so are extended
// attributes other than user.*, ACLs and file capabilities.
// Signatures are not checked: pin a digest. A registry on loopback, at a
// private IPv4 address or under .localhost may be reached over plain HTTP.
// [WithLimits] bounds an image's size; directories nest at most 511 deep.
package oci

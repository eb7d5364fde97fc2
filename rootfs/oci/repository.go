package oci

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// repository is a registry's repository, logged in to for the length of a pull.
type repository struct {
	name   name.Repository
	puller *remote.Puller
	client *http.Client // for blobs, since puller cannot make range requests

	resumed  atomic.Bool // a blob was pieced together from ranges
	noRanges atomic.Bool // the server has answered a range request wrongly
}

// connect logs in. The transport that it makes renews a token that expires.
func connect(ctx context.Context, repo name.Repository, base http.RoundTripper) (*repository, error) {
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, repo)
	if err != nil {
		return nil, err
	}
	watched := &retryTransport{RoundTripper: base}
	authorized, err := retry(ctx, func() (http.RoundTripper, error) {
		return transport.NewWithContext(ctx, repo.Registry, auth, watched, []string{repo.Scope(transport.PullScope)})
	})
	if err != nil {
		return nil, err
	}
	// Given such a transport, a Puller adds neither a login nor retries.
	puller, err := remote.NewPuller(remote.WithTransport(authorized))
	if err != nil {
		return nil, err
	}
	return &repository{name: repo, puller: puller, client: &http.Client{Transport: authorized, CheckRedirect: checkRedirect}}, nil
}

// head returns the digest of what ref names, or "" if the registry does not
// tell it that way. Unlike GET, HEAD does not count against a pull quota.
func (r *repository) head(ctx context.Context, ref name.Reference) (string, error) {
	return retry(ctx, func() (string, error) {
		d, err := r.puller.Head(ctx, ref)
		if err == nil {
			return d.Digest.String(), nil
		}
		if failure, ok := errors.AsType[*transientError](err); ok && failure.after > 0 {
			return "", err
		}
		return "", nil // GET will work, or fail with a body that says why
	})
}

func (r *repository) get(ctx context.Context, ref name.Reference) ([]byte, error) {
	got, err := retry(ctx, func() (*remote.Descriptor, error) { return r.puller.Get(ctx, ref) })
	if err != nil {
		return nil, err
	}
	return got.Manifest, nil
}

func (r *repository) manifest(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	data, err := r.get(ctx, r.name.Digest(d.Digest.String()))
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

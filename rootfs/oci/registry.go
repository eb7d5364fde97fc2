package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandbox/sandbox/internal/image"
)

// patience is how long a registry may stay silent.
var patience = 2 * time.Minute

// fromRegistry stores what ref names, or else the image of its repository that
// has the pinned digest, and returns the digest.
func (u unpacker) fromRegistry(ctx context.Context, raw, pinned string) (string, error) {
	ref, err := name.ParseReference(raw)
	if err != nil {
		return "", fmt.Errorf("%w; a path must start with / or ./", err)
	}
	if pinned != "" {
		ref = ref.Context().Digest(pinned)
	}
	record := image.Name{Ref: ref.Name(), Platform: u.platform.String()}
	if digest, ok := u.store.Lookup(ctx, record); ok && u.pull != PullAlways {
		return digest, nil
	}
	if d, byDigest := ref.(name.Digest); byDigest && u.store.Has(ctx, d.DigestStr()) {
		return d.DigestStr(), checkPlatform(u.store.Platform(d.DigestStr()), u.platform)
	}
	if u.pull == PullNever {
		return "", ErrNotStored
	}
	release, err := u.store.Claim(ctx, record)
	if err != nil {
		return "", err
	}
	defer release()
	if digest, ok := u.store.Lookup(ctx, record); ok && u.pull != PullAlways {
		return digest, nil
	}

	client := remote.DefaultTransport
	if shared, ok := client.(*http.Transport); ok {
		own := shared.Clone() // so that no connection outlives the call
		defer own.CloseIdleConnections()
		client, own.ResponseHeaderTimeout = own, patience
	}
	puller, err := remote.NewPuller(remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(watchful{client}))
	if err != nil {
		return "", err
	}
	top, err := puller.Get(ctx, ref)
	if e, ok := errors.AsType[*transport.Error](err); ok && (e.StatusCode == http.StatusUnauthorized || e.StatusCode == http.StatusForbidden) {
		return "", fmt.Errorf("%w; check the name, or run docker login %s", err, ref.Context().RegistryStr())
	} else if err != nil {
		return "", err
	}
	if len(top.Manifest) > maxDocument {
		return "", fmt.Errorf("its manifest is over the limit of %d MiB", maxDocument>>20)
	}
	if d, byDigest := ref.(name.Digest); byDigest && d.DigestStr() != digestOf(top.Manifest) {
		return "", fmt.Errorf("wrong digest: the manifest has %s", digestOf(top.Manifest))
	}
	r, err := resolve(ctx, repository{puller, ref.Context()}, top.Manifest, u.platform)
	if err == nil {
		err = u.unpack(ctx, r, true)
	}
	if err != nil {
		return "", err
	}
	record.Digest = r.digest
	return r.digest, u.store.Record(record)
}

type repository struct {
	puller *remote.Puller
	name   name.Repository
}

func (r repository) manifest(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	got, err := r.puller.Get(ctx, r.name.Digest(d.Digest.String()))
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(got.Manifest)), nil
}

func (r repository) blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	l, err := r.puller.Layer(ctx, r.name.Digest(d.Digest.String()))
	if err != nil {
		return nil, err
	}
	return l.Compressed()
}

// watchful gives up on any body that stalls: a blob, a manifest or a token.
type watchful struct{ http.RoundTripper }

func (w watchful) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	resp, err := w.RoundTripper.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = &response{resp.Body, cancel}
	return resp, nil
}

// response ends its request on Close, which would otherwise wait for a read.
type response struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (r *response) Read(p []byte) (int, error) {
	stalled := time.AfterFunc(patience, r.cancel)
	n, err := r.ReadCloser.Read(p)
	if !stalled.Stop() {
		err = fmt.Errorf("the registry sent nothing for %v", patience)
	}
	return n, err
}

func (r *response) Close() error {
	r.cancel()
	return r.ReadCloser.Close()
}

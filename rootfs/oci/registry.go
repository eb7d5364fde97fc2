package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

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
	if known, ok := u.store.Lookup(ctx, record); ok && u.pull != PullAlways {
		return known.Digest, nil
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
	if known, ok := u.store.Lookup(ctx, record); ok && u.pull != PullAlways {
		return known.Digest, nil
	}

	digest, err := u.pullImage(ctx, ref, record)
	if e, ok := errors.AsType[*transport.Error](err); ok && (e.StatusCode == http.StatusUnauthorized || e.StatusCode == http.StatusForbidden) {
		return "", fmt.Errorf("%w; check the name, or run docker login %s", err, ref.Context().RegistryStr())
	}
	return digest, err
}

// pullImage asks the registry what ref names, stores that, and completes the record.
func (u unpacker) pullImage(ctx context.Context, ref name.Reference, record image.Name) (string, error) {
	client := remote.DefaultTransport
	if shared, ok := client.(*http.Transport); ok {
		own := shared.Clone() // so that no connection outlives the call
		defer own.CloseIdleConnections()
		client = own
	}
	repo, err := connect(ctx, ref.Context(), client)
	if err != nil {
		return "", err
	}
	if known, ok := u.store.Lookup(ctx, record); ok {
		current, err := repo.head(ctx, ref)
		if err != nil {
			return "", err
		}
		if current == cmp.Or(known.Index, known.Digest) {
			return known.Digest, nil
		}
	}
	top, err := repo.get(ctx, ref)
	if err != nil {
		return "", err
	}
	if len(top) > maxDocument {
		return "", fmt.Errorf("its manifest is over the limit of %d MiB", maxDocument>>20)
	}
	topDigest := digestOf(top)
	if d, byDigest := ref.(name.Digest); byDigest && d.DigestStr() != topDigest {
		return "", fmt.Errorf("wrong digest: the manifest has %s", topDigest)
	}
	r, err := resolve(ctx, repo, top, u.platform)
	if err != nil {
		return "", err
	}
	if err := u.unpackRemote(ctx, repo, r); err != nil {
		return "", err
	}
	record.Digest = r.digest
	if topDigest != r.digest {
		record.Index = topDigest
	}
	return r.digest, u.store.Record(record)
}

// unpackRemote unpacks an image from a registry. If a blob that was resumed fails
// verification, it tries once more without range requests, because a server may send
// other bytes than its Content-Range says.
func (u unpacker) unpackRemote(ctx context.Context, repo *repository, r *recipe) error {
	m := &meter{report: u.progress}
	err := u.unpack(ctx, r, m, true)
	if !repo.resumed.Load() || !errors.Is(err, errWrongDigest) && !errors.Is(err, errWrongSize) {
		return err
	}
	repo.noRanges.Store(true)
	return u.unpack(ctx, r, m, true)
}

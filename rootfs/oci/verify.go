package oci

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

var (
	errTruncated   = fmt.Errorf("truncated: %w", io.ErrUnexpectedEOF)
	errWrongSize   = errors.New("longer than stated")
	errWrongDigest = errors.New("wrong digest")
)

// damaged reports whether a verifier refused the content.
func damaged(err error) bool {
	return errors.Is(err, errTruncated) || errors.Is(err, errWrongSize) || errors.Is(err, errWrongDigest)
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// verifier passes a stream through, and fails at its end if the digest or the size is
// wrong.
type verifier struct {
	r    io.Reader
	want v1.Hash // zero to take any
	size int64   // negative to take any
	sum  hash.Hash
	read int64
	err  error
}

func verify(r io.Reader, want v1.Hash, size int64) *verifier {
	v := &verifier{r: r, want: want, size: size, sum: sha256.New()}
	if want.Algorithm == "sha512" {
		v.sum = sha512.New()
	}
	return v
}

func (v *verifier) hex() string { return hex.EncodeToString(v.sum.Sum(nil)) }

func (v *verifier) Read(p []byte) (n int, err error) {
	if v.err != nil {
		return 0, v.err
	}
	n, err = v.r.Read(p)
	v.sum.Write(p[:n])
	v.read += int64(n)
	switch ended := errors.Is(err, io.EOF); {
	case v.size >= 0 && v.read > v.size:
		err = fmt.Errorf("%w, at over %d bytes", errWrongSize, v.size)
	case (ended || errors.Is(err, io.ErrUnexpectedEOF)) && v.read < v.size:
		err = fmt.Errorf("%w after %d of %d bytes", errTruncated, v.read, v.size)
	case ended && v.want.Hex != "" && v.hex() != v.want.Hex:
		err = fmt.Errorf("%w: the content has %s:%s, not %s", errWrongDigest, v.want.Algorithm, v.hex(), v.want)
	}
	v.err = err
	return n, err
}

func readChecked(ctx context.Context, open func(context.Context, v1.Descriptor) (io.ReadCloser, error), d v1.Descriptor) ([]byte, error) {
	if d.Digest.Hex == "" || d.Size < 0 {
		return nil, errors.New("its digest or size is missing")
	}
	r, err := open(ctx, d)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readDocument(verify(r, d.Digest, d.Size))
}

func readDocument(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if err == nil && len(data) > maxDocument {
		err = fmt.Errorf("over the limit of %d MiB", maxDocument>>20)
	}
	return data, err
}

package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

func (r *repository) blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	b := &blobReader{repo: r, blob: d}
	b.ctx, b.cancel = context.WithCancel(ctx)
	return b, nil
}

// blobReader reads a blob, and resumes with a new request whenever a connection breaks.
// Each request goes to the registry again, since the signed URL that it redirected to
// may have expired.
type blobReader struct {
	repo   *repository
	blob   v1.Descriptor
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex     // Close may interrupt Read
	resp    *http.Response // nil between two requests
	offset  int64
	backoff backoff
}

func (b *blobReader) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		n, ended, err := b.readOnce(p)
		if ended {
			return n, io.EOF
		}
		if err != nil {
			b.hangUp()
			err = b.backoff.pause(b.ctx, err)
		}
		if n > 0 || len(p) == 0 || err != nil {
			return n, err
		}
	}
}

// readOnce reads from the current response, starting one if need be. ended says that the
// whole blob has been read; a response that stops earlier is an error.
func (b *blobReader) readOnce(p []byte) (n int, ended bool, err error) {
	if b.resp == nil {
		if err := b.request(); err != nil {
			return 0, false, err
		}
	}
	n, err = b.resp.Body.Read(p)
	if n > 0 {
		b.offset += int64(n)
		b.backoff.failures = 0
	}
	switch {
	case err == nil:
		return n, false, nil
	case b.offset >= b.blob.Size:
		return n, true, nil
	case !errors.Is(err, io.EOF):
		return n, false, err
	case b.resp.StatusCode == http.StatusOK && b.resp.ContentLength == b.offset:
		return n, true, nil // the registry's own copy is short
	}
	return n, false, errEndedEarly
}

var (
	errEndedEarly = &transientError{error: io.ErrUnexpectedEOF}
	errWrongRange = &transientError{error: errors.New("the registry did not send the range that was asked for")}
)

// request sets b.resp to a response whose next byte is the one at b.offset.
func (b *blobReader) request() error {
	repo := b.repo.name
	address := url.URL{Scheme: repo.Scheme(), Host: repo.RegistryStr(), Path: "/v2/" + repo.RepositoryStr() + "/blobs/" + b.blob.Digest.String()}
	req, err := http.NewRequestWithContext(b.ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	ranged := b.offset > 0 && !b.repo.noRanges.Load()
	if ranged {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", b.offset, b.blob.Size-1))
	}
	resp, err := b.repo.client.Do(req)
	if err != nil {
		// The URL in this error may be a signed one.
		return errors.Unwrap(err)
	}
	b.resp = resp
	start, err := b.firstByte(ranged)
	if err != nil && ranged {
		b.repo.noRanges.Store(true)
		return errWrongRange
	} else if err != nil {
		return err
	}
	if ranged {
		b.repo.resumed.Store(true)
	}
	_, err = io.CopyN(io.Discard, resp.Body, b.offset-start)
	if errors.Is(err, io.EOF) {
		return errEndedEarly
	}
	return err
}

// firstByte returns where in the blob b.resp begins, which is not past b.offset.
func (b *blobReader) firstByte(ranged bool) (start int64, err error) {
	if err := transport.CheckError(b.resp, http.StatusOK, http.StatusPartialContent); err != nil {
		return 0, err
	}
	if b.resp.StatusCode == http.StatusOK {
		// A server may ignore the range, but then it has to send everything.
		if ranged && b.resp.ContentLength >= 0 && b.resp.ContentLength != b.blob.Size {
			return 0, errWrongRange
		}
		return 0, nil
	}
	_, err = fmt.Sscanf(b.resp.Header.Get("Content-Range"), "bytes %d-", &start)
	if err != nil || start < 0 || start > b.offset {
		return 0, errWrongRange
	}
	return start, nil
}

func (b *blobReader) hangUp() {
	if b.resp != nil {
		b.resp.Body.Close()
		b.resp = nil
	}
}

func (b *blobReader) Close() error {
	b.cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.hangUp()
	return nil
}

// numericHost matches the old spellings of an IPv4 address, such as 0x7f.1,
// which the C library's resolver takes.
var numericHost = regexp.MustCompile(`(?i)(^|\.)([0-9]+|0x[0-9a-f]*)\.?$`)

// checkRedirect refuses a redirect to a private address, by which a registry could reach
// the caller's own network. go-containerregistry applies the same rule to its own
// requests.
func checkRedirect(req *http.Request, via []*http.Request) error {
	host := req.URL.Hostname()
	if host == via[0].URL.Hostname() {
		return nil
	}
	private := numericHost.MatchString(host)
	if addr, err := netip.ParseAddr(host); err == nil {
		addr = addr.WithZone("").Unmap()
		private = !addr.IsGlobalUnicast() || addr.IsPrivate()
	}
	if private {
		return fmt.Errorf("the registry redirects to %.100q, which may be a private address", host)
	}
	return nil
}

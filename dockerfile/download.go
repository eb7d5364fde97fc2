package dockerfile

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// maxSilence is how long a server may send nothing.
const maxSilence = 2 * time.Minute

var errGit = errors.New("ADD from a git repository is not supported; use RUN git clone")

func isURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

func isGit(source string) bool {
	repository, _, _ := strings.Cut(source, "#")
	return isURL(source) && strings.HasSuffix(repository, ".git") ||
		strings.HasPrefix(source, "git@") || strings.HasPrefix(source, "git://") || strings.HasPrefix(source, "ssh://")
}

// addDownload fetches a URL to a temporary file, and makes that a source of t.
func (b *builder) addDownload(ctx context.Context, t *transfer, address string) error {
	u, err := url.Parse(address)
	if err != nil {
		return err
	}
	sum, want, err := parseChecksum(t.add.Checksum)
	if err != nil {
		return err
	}
	root, err := state.Open(b.policy.Spec.StateDir)
	if err != nil {
		return err
	}
	f, err := state.TempFile(root.Base())
	if err != nil {
		return err
	}
	t.closers = append(t.closers, func() { f.Close() })
	h, err := b.download(ctx, u, f, sum)
	if err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); want != "" && got != want {
		return fmt.Errorf("the download's checksum is %s, and not %s", got, want)
	}
	name := u.Path[strings.LastIndexByte(u.Path, '/')+1:]
	if name == "." || name == ".." {
		name = ""
	}
	src := loneSource(name, h, f)
	src.unpack = t.unpacks(true)
	t.sources = append(t.sources, src)
	return nil
}

func parseChecksum(text string) (sum hash.Hash, want string, err error) {
	algorithm, want, _ := strings.Cut(strings.ToLower(text), ":")
	switch {
	case text == "" || algorithm == "sha256" && len(want) == 2*sha256.Size:
		return sha256.New(), want, nil
	case algorithm == "sha384" && len(want) == 2*sha512.Size384:
		return sha512.New384(), want, nil
	case algorithm == "sha512" && len(want) == 2*sha512.Size:
		return sha512.New(), want, nil
	}
	return nil, "", fmt.Errorf("--checksum=%.200s is not sha256:HEX, sha384:HEX or sha512:HEX", text)
}

// download writes a URL's content to f and sum. It reaches what a RUN could, through a gateway
// of its own, which also decides about each redirect.
func (b *builder) download(ctx context.Context, u *url.URL, f *os.File, sum hash.Hash) (tar.Header, error) {
	if b.policy.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.policy.Timeout)
		defer cancel()
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true}
	if b.policy.Spec.HostNetwork {
		return fetch(ctx, transport, u, io.MultiWriter(f, sum))
	}
	policy := egress.Policy{Proxy: egress.Direct}
	if b.policy.Egress != nil {
		policy = *b.policy.Egress
	}
	g, err := gateway.New(policy, gateway.Options{Logger: b.policy.Logger})
	if err != nil {
		return tar.Header{}, err
	}
	defer g.Close()
	var first sync.Once
	var refused *sandbox.Denial
	proxy, err := g.Proxy(func(d spec.Denial, _ gateway.Source) {
		first.Do(func() {
			refused = &sandbox.Denial{Kind: d.Kind, Name: d.Name, Count: 1, Detail: d.Detail, Option: d.Advice.Go(), Flag: d.Advice.Flag()}
		})
	})
	if err != nil {
		return tar.Header{}, err
	}
	transport.Proxy = func(r *http.Request) (*url.URL, error) {
		if isHostPort(r.URL, policy.HostPorts) {
			return nil, nil //nolint:nilnil // net/http's way to say that there is no proxy
		}
		address, _ := spec.Getenv(proxy.Env(), "HTTP_PROXY")
		return url.Parse(address)
	}
	transport.TLSClientConfig = &tls.Config{RootCAs: systemRootsAnd(g.Roots())}
	h, err := fetch(ctx, transport, u, io.MultiWriter(f, sum))
	proxy.Close()
	if err != nil && refused != nil {
		return h, &Error{Err: fmt.Errorf("the sandbox refused %v", refused), Denials: []sandbox.Denial{*refused}}
	}
	return h, err
}

// isHostPort reports whether u names one of the host's ports that a RUN has on its own loopback.
func isHostPort(u *url.URL, ports []int) bool {
	port, err := net.LookupPort("tcp", cmp.Or(u.Port(), u.Scheme))
	return err == nil && slices.Contains(ports, port) && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname())
}

func systemRootsAnd(extra [][]byte) *x509.CertPool {
	if len(extra) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	for _, der := range extra {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			pool.AddCert(certificate)
		}
	}
	return pool
}

func fetch(ctx context.Context, transport *http.Transport, u *url.URL, w io.Writer) (tar.Header, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(maxSilence, func() { cancel(fmt.Errorf("the server sent nothing for %v", maxSilence)) })
	defer silence.Stop()
	h := tar.Header{Typeflag: tar.TypeReg, Mode: 0o600, ModTime: time.Now()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return h, err
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return h, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return h, fmt.Errorf("%s: status %d %s", u.Redacted(), response.StatusCode, http.StatusText(response.StatusCode))
	}
	if modified, err := http.ParseTime(response.Header.Get("Last-Modified")); err == nil {
		h.ModTime = modified
	}
	if h.Size, err = io.Copy(postponing{w, silence}, io.LimitReader(response.Body, image.DefaultBytes+1)); err != nil {
		return h, fmt.Errorf("%s: %w", u.Redacted(), err)
	}
	if h.Size > image.DefaultBytes {
		return h, fmt.Errorf("%s is over the limit of %d GiB", u.Redacted(), image.DefaultBytes>>30)
	}
	return h, nil
}

// postponing restarts a timer at each write.
type postponing struct {
	to      io.Writer
	silence *time.Timer
}

func (p postponing) Write(data []byte) (int, error) {
	p.silence.Reset(maxSilence)
	return p.to.Write(data)
}

package oci_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// moody is a registry that can be made to misbehave once it has its images.
type moody struct {
	*httptest.Server
	mu       sync.Mutex
	wrap     func(http.Handler) http.Handler
	requests []string
}

func newMoody(t *testing.T) *moody {
	m := &moody{}
	m.Server = it.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			m.mu.Lock()
			m.requests = append(m.requests, r.Method+" "+r.URL.Path)
			handler := next
			if m.wrap != nil {
				handler = m.wrap(next)
			}
			m.mu.Unlock()
			handler.ServeHTTP(w, r)
		})
	})
	return m
}

// behave also forgets the requests so far.
func (m *moody) behave(wrap func(http.Handler) http.Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wrap, m.requests = wrap, nil
}

func (m *moody) count(pattern string) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, request := range m.requests {
		if regexp.MustCompile(pattern).MatchString(request) {
			n++
		}
	}
	return n
}

// onRequest lets serve answer the first few requests that match.
func onRequest(pattern string, few int32, serve http.HandlerFunc) func(http.Handler) http.Handler {
	var seen atomic.Int32
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if regexp.MustCompile(pattern).MatchString(r.Method+" "+r.URL.Path) && seen.Add(1) <= few {
				serve(w, r)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}
}

const always = 1 << 30

func status(code int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

// withTokens lets in only the bearer of the current token.
func withTokens(current *atomic.Int32, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := fmt.Sprint("t", current.Load())
		switch {
		case r.URL.Path == "/token":
			fmt.Fprintf(w, `{"token":%q}`, token)
		case r.Header.Get("Authorization") != "Bearer "+token:
			status(http.StatusUnauthorized, "WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// dropping breaks the connection after some bytes of the body.
type dropping struct {
	http.ResponseWriter
	left int
}

func (w *dropping) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; w.left == 0 {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func serveRange(w http.ResponseWriter, r *http.Request, blob []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(blob))
}

func multiPlatform(t *testing.T, content string) v1.ImageIndex {
	platform := &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	return mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: oneFile(t, content), Descriptor: v1.Descriptor{Platform: platform}})
}

func TestPullResumes(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const size, cut = 256 << 10, 100 << 10
	big := noise(size)
	small, large := it.Tar(t, it.File("a", "1")), it.Tar(t, it.File("b", big))
	claiming := func(start, real int) func(http.ResponseWriter, *http.Request, []byte) {
		return func(w http.ResponseWriter, r *http.Request, blob []byte) {
			status(http.StatusPartialContent, "Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, len(blob)-1, len(blob)))(w, r)
			_, _ = w.Write(blob[real:])
		}
	}
	for name, c := range map[string]struct {
		ranged func(http.ResponseWriter, *http.Request, []byte)
		gets   int32 // of the large layer
	}{
		"as asked":      {serveRange, 2},
		"range ignored": {func(w http.ResponseWriter, _ *http.Request, blob []byte) { _, _ = w.Write(blob) }, 2},
		"range refused": {func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
		}, 3},
		"range unnamed": {func(w http.ResponseWriter, _ *http.Request, _ []byte) { w.WriteHeader(http.StatusPartialContent) }, 3},
		"part as whole": {func(w http.ResponseWriter, r *http.Request, blob []byte) {
			status(http.StatusOK, "Content-Length", fmt.Sprint(len(blob)-cut))(w, r)
			_, _ = w.Write(blob[cut:])
		}, 3},
		"too early":     {claiming(cut-7, cut-7), 2},
		"too late":      {claiming(cut+7, cut+7), 3},
		"a lie":         {claiming(cut, 0), 3},
		"dropped often": {func(w http.ResponseWriter, r *http.Request, blob []byte) { serveRange(&dropping{w, 16 << 10}, r, blob) }, 11},
	} {
		// The first layer is streamed, and a later one downloaded ahead.
		for order, layers := range map[string][][]byte{"streamed": {large, small}, "ahead": {small, large}} {
			t.Run(name+"/"+order, func(t *testing.T) {
				oci.SkipWaits(t)
				s, m := newStore(t), newMoody(t)
				ref := it.Push(t, m.Server, "app", it.Image(t, v1.Config{}, layers...))
				var gets atomic.Int32
				m.behave(onBlob(func(w http.ResponseWriter, r *http.Request, blob []byte) {
					if len(blob) < size {
						serveRange(w, r, blob)
						return
					}
					switch n, asked := gets.Add(1), r.Header.Get("Range"); {
					case n == 1:
						serveRange(&dropping{w, cut}, r, blob)
					case n == 2 && !strings.HasPrefix(asked, fmt.Sprint("bytes=", cut, "-")):
						t.Errorf("after %d bytes it asked for %q", cut, asked)
					case asked != "":
						c.ranged(w, r, blob)
					default:
						serveRange(w, r, blob)
					}
				}))
				var last oci.Progress
				s.holds(s.open(ref, oci.WithProgress(func(p oci.Progress) {
					if p.Done < last.Done {
						t.Errorf("progress went from %+v to %+v", last, p)
					}
					last = p
				})), map[string]string{"a": "1", "b": big})
				if gets.Load() != c.gets || last.Done != last.Total {
					t.Errorf("%d requests, want %d; progress ended at %+v", gets.Load(), c.gets, last)
				}
			})
		}
	}
}

// The link to the blob store works once, and the token expires with it.
func TestPullResumesThroughAFreshRedirectAndToken(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t) // a slow machine would stall where the test does not
	oci.SkipWaits(t)
	oci.SetPatience(t, 2*time.Second)
	big := noise(64 << 10)
	s, m := newStore(t), newMoody(t)
	ref := it.Push(t, m.Server, "app", oneFile(t, big))
	var token atomic.Int32
	var links sync.Map
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		found, ok := links.LoadAndDelete(r.URL.Path)
		if !ok || r.Header.Get("Authorization") != "" {
			t.Errorf("the blob store got %s with %v", r.URL, r.Header)
			return
		}
		blob := found.([]byte)
		switch {
		case len(blob) < len(big):
			serveRange(w, r, blob)
		case token.Add(1) == 1:
			serveRange(&dropping{w, 1000}, r, blob)
		case token.Load() == 2:
			status(http.StatusPartialContent, "Content-Range", fmt.Sprintf("bytes 1000-%d/%d", len(blob)-1, len(blob)))(w, r)
			_, _ = w.Write(blob[1000:2000])
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		case strings.HasPrefix(r.Header.Get("Range"), "bytes=2000-"):
			serveRange(w, r, blob)
		default:
			t.Errorf("after the stall it asked for %q", r.Header.Get("Range"))
		}
	}))
	defer storage.Close()
	m.behave(func(next http.Handler) http.Handler {
		return withTokens(&token, onBlob(func(w http.ResponseWriter, r *http.Request, blob []byte) {
			link := fmt.Sprintf("/%x", noise(8))
			links.Store(link, blob)
			http.Redirect(w, r, storage.URL+link, http.StatusTemporaryRedirect)
		})(next))
	})
	s.holds(s.open(ref), map[string]string{"f": big})
	if n := m.count("/token"); n != 3 {
		t.Errorf("fetched %d tokens, want 3", n)
	}
}

func TestPullRetriesEachRequest(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const short, told = 500 * time.Millisecond, 8 * time.Second
	s, m := newStore(t), newMoody(t)
	index := multiPlatform(t, "1")
	ref := it.Push(t, m.Server, "app:v1", index)
	img := oneFile(t, "1")
	manifest, err := img.Manifest()
	it.Must(t, err)
	for step, pattern := range map[string]string{
		"ping": "/v2/$", "token": "/token", "index": "/manifests/v1", "manifest": "/manifests/sha256",
		"configuration": manifest.Config.Digest.Hex, "layer": manifest.Layers[0].Digest.Hex,
	} {
		for fault, c := range map[string]struct {
			serve http.HandlerFunc
			wait  time.Duration
		}{
			"seconds":     {status(http.StatusTooManyRequests, "Retry-After", "8"), told},
			"date":        {status(http.StatusServiceUnavailable, "Date", "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After", "Mon, 01 Jan 2001 00:00:08 GMT"), told},
			"past date":   {status(http.StatusServiceUnavailable, "Retry-After", "Mon, 01 Jan 2001 00:00:08 GMT"), short},
			"nonsense":    {status(http.StatusTooManyRequests, "Retry-After", "-soon"), short},
			"bad gateway": {status(http.StatusBadGateway), short},
			"half a head": {func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nCont")
				conn.Close()
			}, short},
		} {
			t.Run(step+"/"+fault, func(t *testing.T) {
				waits, fail := oci.SkipWaits(t), onRequest(pattern, 1, c.serve)
				m.behave(func(next http.Handler) http.Handler { return fail(withTokens(new(atomic.Int32), next)) })
				s := store{t, s.dir}
				s.holds(s.open(ref), map[string]string{"f": "1"})
				s.prune()
				if got := waits(); !slices.Equal(got, []time.Duration{c.wait}) {
					t.Errorf("waited %v, want %v", got, c.wait)
				}
			})
		}
	}
	for _, pattern := range []string{"/token", "/manifests/v1", "/manifests/sha256"} {
		oci.SkipWaits(t)
		fail := onRequest(pattern, 1, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(&dropping{w, 1}, "{") })
		m.behave(func(next http.Handler) http.Handler { return fail(withTokens(new(atomic.Int32), next)) })
		s.holds(s.open(ref), map[string]string{"f": "1"})
		s.prune()
	}
}

func TestPullOutlastsARestart(t *testing.T) {
	s, m := newStore(t), newMoody(t)
	ref := it.Push(t, m.Server, "app", oneFile(t, "1"))
	m.behave(onRequest("/blobs/", 1, func(http.ResponseWriter, *http.Request) {
		m.Listener.Close()
		panic(http.ErrAbortHandler)
	}))
	waits := 0
	oci.SetWait(t, func(context.Context, time.Duration) error {
		if waits++; waits < 3 {
			return nil
		}
		l, err := net.Listen("tcp", m.Listener.Addr().String())
		if err == nil {
			go m.Config.Serve(l) //nolint:errcheck // it ends with the listener
			t.Cleanup(func() { l.Close() })
		}
		return err
	})
	s.holds(s.open(ref), map[string]string{"f": "1"})
}

func TestPullGivesUp(t *testing.T) {
	s, m := newStore(t), newMoody(t)
	ref := it.Push(t, m.Server, "app", oneFile(t, noise(4096)))
	redirect := func(to string) func(http.Handler) http.Handler {
		return onRequest("/blobs/", always, func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, strings.Replace(to, "HOST", r.Host, 1), http.StatusFound)
		})
	}
	private, err := net.Listen("tcp", "127.0.0.2:0")
	it.Must(t, err)
	defer private.Close()
	_, port, _ := net.SplitHostPort(private.Addr().String())
	for _, c := range []struct {
		wrap  func(http.Handler) http.Handler
		words string
		waits int
	}{
		{onRequest("/manifests/", always, status(http.StatusServiceUnavailable)), "after 6 tries", 5},
		{onRequest("/blobs/", always, status(http.StatusTooManyRequests, "Retry-After", "120")), "limit of 5m0s", 2},
		{onRequest("/manifests/", always, status(http.StatusTooManyRequests, "Retry-After", "3600")), "wait of 1h0m0s", 0},
		{onRequest("/manifests/", always, status(http.StatusTooManyRequests, "Retry-After", strings.Repeat("9", 30))), "limit of 5m0s", 0},
		{onRequest("/manifests/", always, status(http.StatusForbidden)), "docker login", 0},
		{onRequest("/v2/$", always, status(http.StatusNotFound)), "404", 0},
		{onRequest("/blobs/", always, status(http.StatusNotFound)), "404", 0},
		{onRequest("/blobs/", always, status(http.StatusNotImplemented)), "501", 0},
		{onBlob(func(w http.ResponseWriter, r *http.Request, blob []byte) { serveRange(w, r, blob[:9]) }), "truncated", 0},
		{onBlob(func(w http.ResponseWriter, r *http.Request, blob []byte) {
			serveRange(w, r, bytes.Repeat([]byte("x"), len(blob)))
		}), "wrong digest", 0},
		{onRequest("/manifests/", always, status(http.StatusFound, "Location", "again")), "redirects", 0},
		{redirect("http://HOST/blobs/again?signature=hunter2"), "redirects", 0},
		{redirect("http://127.0.0.2:" + port + "/?signature=hunter2"), "private address", 0},
		{redirect("http://0x7f.2:" + port), "private address", 0},
	} {
		waits := oci.SkipWaits(t)
		m.behave(c.wrap)
		_, err := s.try(ref)
		if err == nil || !strings.Contains(err.Error(), c.words) || strings.Contains(err.Error(), "hunter2") || len(waits()) != c.waits {
			t.Errorf("got %v after waits of %v, want %q after %d", err, waits(), c.words, c.waits)
		}
		s.isEmpty()
	}
	m.Close()
	waits := oci.SkipWaits(t)
	s.refuses(ref, "connection refused")
	if len(waits()) > 0 {
		t.Errorf("waited %v for a registry that never answered", waits())
	}
}

func TestWaitForARegistryIsCancelled(t *testing.T) {
	s, m := newStore(t), newMoody(t)
	ref := it.Push(t, m.Server, "app", oneFile(t, "1"))
	for _, pattern := range []string{"/manifests/", "/blobs/"} {
		m.behave(onRequest(pattern, always, status(http.StatusTooManyRequests, "Retry-After", "290")))
		ctx, cancel := context.WithCancel(t.Context())
		oci.SetWait(t, func(ctx context.Context, d time.Duration) error {
			time.AfterFunc(time.Millisecond, cancel)
			err := oci.Wait(ctx, d)
			if err == nil {
				t.Error("the wait ran to its end")
			}
			return err
		})
		if _, err := oci.Open(ctx, ref, oci.WithStore(s.dir)); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", pattern, err)
		}
		cancel()
	}
	s.isEmpty()
}

func TestUnchangedImageIsCheckedByHEAD(t *testing.T) {
	for kind, build := range map[string]func(*testing.T, string) remote.Taggable{
		"image": func(t *testing.T, content string) remote.Taggable { return oneFile(t, content) },
		"index": func(t *testing.T, content string) remote.Taggable { return multiPlatform(t, content) },
	} {
		t.Run(kind, func(t *testing.T) {
			waits := oci.SkipWaits(t)
			s, m := newStore(t), newMoody(t)
			ref := it.Push(t, m.Server, "app", build(t, "1"))
			check := func(wrap func(http.Handler) http.Handler, content string, wantGet bool) {
				t.Helper()
				m.behave(wrap)
				s.holds(s.open(ref, oci.WithPull(oci.PullAlways)), map[string]string{"f": content})
				if got := m.count("GET .*/(manifests|blobs)/") > 0; got != wantGet || !wantGet && m.count("HEAD") == 0 {
					t.Errorf("the requests were %q", m.requests)
				}
			}
			check(nil, "1", true)
			check(nil, "1", false)
			check(onRequest("HEAD", 1, status(http.StatusTooManyRequests, "Retry-After", "8")), "1", false)

			// The first release recorded no index.
			records, _ := filepath.Glob(s.dir + "/names/*")
			record, err := os.ReadFile(records[0])
			it.Must(t, errors.Join(err, os.WriteFile(records[0], regexp.MustCompile(`,"index":"[^"]*"`).ReplaceAll(record, nil), 0o600)))
			check(nil, "1", kind == "index")
			check(nil, "1", false)

			for i, head := range []http.HandlerFunc{
				nil, status(http.StatusMethodNotAllowed), status(http.StatusNotFound), status(http.StatusInternalServerError),
				status(http.StatusOK, "Content-Type", "application/json", "Content-Length", "2"),
			} {
				m.behave(nil)
				content := fmt.Sprint("moved ", i)
				it.Push(t, m.Server, "app", build(t, content))
				if head == nil {
					check(nil, content, true)
				} else {
					check(onRequest("HEAD", always, head), content, true)
				}
			}
			s.prune()
			check(nil, "moved 4", true)
			if got := waits(); !slices.Equal(got, []time.Duration{8 * time.Second}) {
				t.Errorf("waited %v", got)
			}
		})
	}
}

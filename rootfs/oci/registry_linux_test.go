package oci_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// onBlob lets serve answer for each blob that is fetched.
func onBlob(serve func(w http.ResponseWriter, r *http.Request, blob []byte)) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet || !strings.Contains(r.URL.Path, "/blobs/") {
				next.ServeHTTP(w, r)
				return
			}
			rec, whole := httptest.NewRecorder(), r.Clone(r.Context())
			whole.Header.Del("Range")
			next.ServeHTTP(rec, whole)
			serve(w, r, rec.Body.Bytes())
		})
	}
}

func noise(n int) string {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return string(data)
}

func TestPullThenOffline(t *testing.T) {
	s, server := newStore(t), it.Registry(t, nil)
	ref := it.Push(t, server, "app:v1", oneFile(t, "1"))
	s.refuses(ref, "pulling is off", oci.WithPull(oci.PullNever))
	s.refuses(ref+"-none", "MANIFEST_UNKNOWN")
	var last oci.Progress
	s.holds(s.open(ref, oci.WithProgress(func(p oci.Progress) { last = p })), map[string]string{"f": "1"})
	if last.Total == 0 || last.Done != last.Total {
		t.Errorf("progress ended at %+v", last)
	}
	first := s.list()[0]
	if len(first.Refs) != 1 || first.Refs[0] != ref || first.Size != 1 {
		t.Errorf("listed as %+v", first)
	}

	it.Push(t, server, "app:v1", oneFile(t, "2"))
	s.holds(s.open(ref), map[string]string{"f": "1"})
	s.holds(s.open(ref, oci.WithPull(oci.PullAlways)), map[string]string{"f": "2"})

	server.Close()
	s.holds(s.open(ref), map[string]string{"f": "2"})
	s.holds(s.open(strings.TrimSuffix(ref, ":v1")+"@"+first.Digest), map[string]string{"f": "1"})
}

func TestManyLayersKeepTheirOrder(t *testing.T) {
	testenv.Slow(t)
	var layers [][]byte
	want := map[string]string{"last": "119"}
	for i := range 120 {
		n := fmt.Sprint(i)
		layers, want[n] = append(layers, it.Tar(t, it.File(n, n), it.File("last", n))), n
	}
	s := newStore(t)
	s.holds(s.open(it.Push(t, it.Registry(t, nil), "many", it.Image(t, v1.Config{}, layers...))), want)
}

func TestPlatformChoice(t *testing.T) {
	var index v1.ImageIndex = empty.Index
	for _, p := range []v1.Platform{
		{OS: "unknown", Architecture: "unknown"},
		{OS: "linux", Architecture: "s390x"},
		{OS: "linux", Architecture: runtime.GOARCH, Variant: "v9"},
		{OS: "linux", Architecture: runtime.GOARCH},
	} {
		img := oneFile(t, p.String())
		config, err := img.ConfigFile()
		it.Must(t, err)
		config.Architecture = p.Architecture
		img, err = mutate.ConfigFile(img, config)
		it.Must(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &p}})
	}
	s, server := newStore(t), it.Registry(t, nil)
	ref, own := it.Push(t, server, "multi", index), "linux/"+runtime.GOARCH
	s.refuses(ref, "no build for linux/mips", oci.WithPlatform("linux/mips"))
	s.refuses(it.Push(t, server, "single", oneFile(t, "")), "not for linux/s390x", oci.WithPlatform("linux/s390x"))
	for _, platform := range []string{"linux/s390x", own + "/v9"} {
		s.holds(s.open(ref, oci.WithPlatform(platform)), map[string]string{"f": platform})
	}
	s.holds(s.open(ref), map[string]string{"f": own})
}

func TestDockerCredentials(t *testing.T) {
	s := newStore(t)
	server := it.Registry(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, password, _ := r.BasicAuth(); user != "me" || password != "test" {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	ref := it.Push(t, server, "private", oneFile(t, "1"), remote.WithAuth(&authn.Basic{Username: "me", Password: "test"}))
	s.refuses(ref, "docker login")
	config := fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, server.Listener.Addr(), base64.StdEncoding.EncodeToString([]byte("me:test")))
	it.Must(t, os.WriteFile(os.Getenv("DOCKER_CONFIG")+"/config.json", config, 0o600))
	s.holds(s.open(ref), map[string]string{"f": "1"})
}

func TestDamagedPullLeavesTheStoreUsable(t *testing.T) {
	testenv.Slow(t)
	const size = 1 << 20
	big := noise(size)
	small, large := it.Tar(t, it.File("a", "1")), it.Tar(t, it.File("b", big))
	// The first layer is streamed, and a later one downloaded ahead.
	for order, layers := range map[string][][]byte{"streamed": {large, small}, "ahead": {small, large}} {
		t.Run(order, func(t *testing.T) {
			oci.SkipWaits(t)
			ctx, interrupt := context.WithCancel(t.Context())
			var damage atomic.Value
			server := it.Registry(t, onBlob(func(w http.ResponseWriter, r *http.Request, blob []byte) {
				w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
				how := damage.Load()
				switch {
				case len(blob) < size:
				case how == "flip":
					blob[size/2] ^= 1
				case how == "cut" || how == "stall":
					blob = blob[:size/2]
				}
				_, _ = w.Write(blob)
				if how == "stall" && len(blob) == size/2 {
					interrupt()
					<-r.Context().Done()
				}
			}))
			s, ref := newStore(t), it.Push(t, server, "app", it.Image(t, v1.Config{}, layers...))
			damage.Store("flip")
			s.refuses(ref, "wrong digest")
			damage.Store("cut")
			s.refuses(ref, "truncated")
			damage.Store("stall")
			if _, err := oci.Open(ctx, ref, oci.WithStore(s.dir)); !errors.Is(err, context.Canceled) {
				t.Errorf("interrupted: %v", err)
			}
			s.isEmpty()
			oci.SetPatience(t, 200*time.Millisecond)
			s.refuses(ref, "sent nothing")
			oci.SetPatience(t, time.Minute)
			damage.Store("none")
			s.holds(s.open(ref), map[string]string{"a": "1", "b": big})
		})
	}
}

func TestParallelOpensPullOnce(t *testing.T) {
	var fetched atomic.Int32
	server := it.Registry(t, onBlob(func(w http.ResponseWriter, _ *http.Request, blob []byte) {
		fetched.Add(1)
		_, _ = w.Write(blob)
	}))
	s, ref := newStore(t), it.Push(t, server, "app", oneFile(t, "1"))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, err := s.try(ref); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := fetched.Load(); n != 2 {
		t.Errorf("fetched %d blobs, want the configuration and the layer", n)
	}
}

package oci_test

import (
	"net/http"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

func (s store) count(pattern string) int {
	found, _ := filepath.Glob(filepath.Join(s.dir, pattern))
	return len(found)
}

func TestALayerIsFetchedAndKeptOnce(t *testing.T) {
	const size = 64 << 10
	var fetched atomic.Int32
	server := it.Registry(t, onBlob(func(w http.ResponseWriter, _ *http.Request, blob []byte) {
		if len(blob) > size/2 {
			fetched.Add(1)
		}
		_, _ = w.Write(blob)
	}))
	s, big := newStore(t), noise(size)
	base := it.Tar(t, it.File("lib/big", big))
	names, images, errs := []string{"a", "b", "c"}, make([]rootfs.Image, 3), make([]error, 3)
	var pulls sync.WaitGroup
	for i, name := range names {
		ref := it.Push(t, server, name, it.Image(t, v1.Config{}, base, it.Tar(t, it.File("own", name))))
		pulls.Go(func() { images[i], errs[i] = s.try(ref) })
	}
	pulls.Wait()
	for i, name := range names {
		it.Must(t, errs[i])
		s.holds(images[i], map[string]string{"lib/big": big, "own": name})
	}
	if fetched.Load() != 1 || s.count("layers/*") != 4 {
		t.Errorf("the base was fetched %d times, and %d layers are kept", fetched.Load(), s.count("layers/*"))
	}

	// Over another base the same layer gives other files, and still needs no download.
	other := s.open(it.Push(t, server, "d", it.Image(t, v1.Config{}, it.Tar(t, it.Symlink("lib", "usr/lib")), base)))
	s.holds(other, map[string]string{"lib": "-> usr/lib", "usr/lib/big": big})
	if fetched.Load() != 1 {
		t.Errorf("fetched %d times", fetched.Load())
	}

	l := s.lease(images[0], "")
	if removed := s.prune(); len(removed) != 3 || s.count("layers/*") != 2 {
		t.Errorf("pruned %d images, and left %d layers", len(removed), s.count("layers/*"))
	}
	s.holds(images[0], map[string]string{"lib/big": big, "own": "a"})
	l.Release()
	s.prune()
	s.isEmpty()
}

func TestStoredLayersCountTowardsTheLimits(t *testing.T) {
	s, base := newStore(t), []it.Entry{it.File("a", strings.Repeat("x", 600))}
	s.open(layered(t, base))
	if _, err := s.try(layered(t, base, []it.Entry{it.File("b", strings.Repeat("x", 400))}), oci.WithLimits(999, 0)); err == nil {
		t.Error("took 1,000 bytes")
	}
}

func TestConfig(t *testing.T) {
	s := newStore(t)
	img := s.open(write(t, "x.tar", dockerSave(t, it.Image(t, v1.Config{
		Entrypoint: []string{"init"}, Cmd: []string{"serve"}, Env: []string{"A=1"}, User: "7", WorkingDir: "/srv",
		ExposedPorts: map[string]struct{}{"80": {}, "53/udp": {}}, Volumes: map[string]struct{}{"/data": {}},
		Labels: map[string]string{"a": "b"}, StopSignal: "SIGINT", Shell: []string{"bash", "-c"}, OnBuild: []string{"RUN true"},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "true"}, Interval: time.Second, Retries: 2},
	}))))
	want := rootfs.Config{
		Entrypoint: []string{"init"}, Cmd: []string{"serve"}, Env: []string{"A=1"}, User: "7", WorkingDir: "/srv",
		Ports: []string{"53/udp", "80/tcp"}, Volumes: []string{"/data"},
		Labels: map[string]string{"a": "b"}, StopSignal: "SIGINT", Shell: []string{"bash", "-c"}, OnBuild: []string{"RUN true"},
		Healthcheck: &rootfs.Healthcheck{Test: []string{"CMD", "true"}, Interval: time.Second, Retries: 2},
	}
	for range 2 { // the second time, it has to be fetched again
		if got, err := img.Config(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
		s.prune()
	}
	if got, err := rootfs.Dir(t.TempDir()).Config(); err != nil || !reflect.DeepEqual(got, rootfs.Config{}) {
		t.Errorf("a plain directory has %+v, %v", got, err)
	}
	for _, bad := range []rootfs.Image{{}, rootfs.Dir("/no/such")} {
		if _, err := bad.Config(); err == nil {
			t.Errorf("%q has a configuration", bad)
		}
	}
}

func TestStepsOverAStoreOfVersion1(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		s, ctx := newStore(t), t.Context()
		writeImageV1(t, s.dir+"/images/"+sampleHex, `{"kind": "single"}`)
		writeSample(t, s.dir, map[string]string{"version": "1\n", "tmp/made": "", "names/made": ""})
		steps, platform, err := image.StoreOf([]oci.Option{oci.WithStore(s.dir), oci.WithPlatform("linux/amd64")})
		it.Must(t, err)
		old := s.open("registry.test/app@sha256:"+sampleHex, oci.WithPlatform(platform))
		layer := string(it.Tar(t, it.File("srv/new", "new"), it.File(".wh.f", "")))
		first, err := steps.Extend(ctx, image.Image(old), "first", strings.NewReader(layer), image.Config{})
		it.Must(t, err)
		second, err := steps.Extend(ctx, first, "second", nil, image.Config{Cmd: []string{"run"}})
		it.Must(t, err)
		it.Must(t, steps.Tag(ctx, second, "registry.test/built:1", platform))
		_, release, err := steps.CacheDir(ctx, "apt")
		it.Must(t, err)
		release()

		s.isSample(old)
		s.holds(s.open("registry.test/built:1", oci.WithPlatform(platform)), map[string]string{"srv/a b": "app", "srv/new": "new"})
		tree, err := second.Open(ctx)
		it.Must(t, err)
		if h, err := tree.Lstat("/srv"); err != nil || h.Uid != 7 {
			t.Errorf("a parent without an entry became %+v, %v", h, err)
		}
		tree.Close()
		_, err = oci.Prune(ctx, time.Hour, oci.WithStore(s.dir))
		if got, ok := steps.Cached(ctx, "first"); err != nil || !ok || got.Path() != first.Path() || len(s.list()) != 2 || s.count("caches/*") != 1 {
			t.Errorf("the step is %q, and the store lists %+v: %v", got.Path(), s.list(), err)
		}
		s.prune()
		if _, ok := steps.Cached(ctx, "first"); ok || s.count("*/*") != 2 {
			t.Errorf("the step is cached: %v; %d files are left", ok, s.count("*/*"))
		}
	})
}

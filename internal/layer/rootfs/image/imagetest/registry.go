package imagetest

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image returns an image for this machine. Layers are tar archives, the oldest
// first.
func Image(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	Must(t, err)
	var all []v1.Layer
	for _, data := range layers {
		if testing.Short() { // compressing is slow under emulation
			all = append(all, static.NewLayer(data, types.DockerUncompressedLayer))
			continue
		}
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		Must(t, err)
		all = append(all, layer)
	}
	img, err = mutate.AppendLayers(img, all...)
	Must(t, err)
	return img
}

// Registry serves a registry on loopback. wrap, if not nil, stands before it.
func Registry(t testing.TB, wrap func(http.Handler) http.Handler) *httptest.Server {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	if wrap != nil {
		handler = wrap(handler)
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// Push puts an image or an index in a registry, and returns its reference.
func Push(t testing.TB, server *httptest.Server, repoTag string, img remote.Taggable, opts ...remote.Option) string {
	t.Helper()
	ref, err := name.ParseReference(server.Listener.Addr().String() + "/" + repoTag)
	Must(t, err)
	Must(t, remote.Push(ref, img, opts...))
	return ref.String()
}

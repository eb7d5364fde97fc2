package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

const (
	maxDocument   = 16 << 20 // of an index, manifest or configuration
	maxLayers     = image.MaxLayers
	maxIndexDepth = 4
)

// blobs fetches content from a registry's repository or an OCI layout. The caller has to
// verify what it returns.
type blobs interface {
	manifest(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error)
	blob(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error)
}

// recipe describes how to fetch the image for one platform.
type recipe struct {
	digest string
	config func(context.Context) ([]byte, error)
	layers []layer
}

type layer struct {
	digest v1.Hash // zero where the source names none
	size   int64
	open   func(context.Context) (io.ReadCloser, error)
}

// document is an index or a manifest. One type serves for both, because the media type
// that would tell them apart is often missing.
type document struct {
	SchemaVersion int
	Manifests     []v1.Descriptor
	Config        v1.Descriptor
	Layers        []v1.Descriptor
}

// resolve goes from an index or a manifest to the image for a platform.
func resolve(ctx context.Context, from blobs, data []byte, platform v1.Platform) (*recipe, error) {
	for range maxIndexDepth {
		var doc document
		if err := json.Unmarshal(data, &doc); err != nil {
			return nil, fmt.Errorf("bad manifest: %w", err)
		}
		if doc.SchemaVersion != 2 {
			return nil, fmt.Errorf("its manifest has schema version %d, not 2; push it again with a current tool", doc.SchemaVersion)
		}
		if doc.Config.Digest.Hex != "" {
			return newRecipe(from, digestOf(data), doc)
		}
		d, err := choosePlatform(doc.Manifests, platform)
		if err != nil {
			return nil, err
		}
		data, err = readChecked(ctx, from.manifest, d)
		if err != nil {
			return nil, fmt.Errorf("manifest %s: %w", d.Digest, err)
		}
	}
	return nil, fmt.Errorf("its indexes are nested more than %d deep", maxIndexDepth-1)
}

func newRecipe(from blobs, digest string, doc document) (*recipe, error) {
	if t := doc.Config.MediaType; t != "" && !t.IsConfig() {
		return nil, fmt.Errorf("it is no container image, but %.100q", t)
	}
	r := &recipe{digest: digest, config: func(ctx context.Context) ([]byte, error) {
		return readChecked(ctx, from.blob, doc.Config)
	}}
	for _, d := range doc.Layers {
		if d.Digest.Hex == "" || d.Size < 0 {
			return nil, errors.New("bad manifest: a layer lacks its digest or size")
		}
		// A layer's own URLs are never followed: they could name any host.
		r.layers = append(r.layers, layer{d.Digest, d.Size, func(ctx context.Context) (io.ReadCloser, error) { return from.blob(ctx, d) }})
	}
	return r, nil
}

func choosePlatform(all []v1.Descriptor, want v1.Platform) (v1.Descriptor, error) {
	var matches []v1.Descriptor
	var offered []string
	for _, d := range all {
		if d.Platform == nil || suits(*d.Platform, want) {
			matches = append(matches, d)
		} else if d.Platform.OS != "unknown" && len(offered) < 20 {
			offered = append(offered, d.Platform.String())
		}
	}
	if len(matches) == 0 {
		return v1.Descriptor{}, fmt.Errorf("it has no build for %s, only for %.80q", want, offered)
	}
	// A build for the baseline processor runs wherever a variant's does.
	rank := func(d v1.Descriptor) int {
		switch {
		case d.Platform == nil:
			return 2
		case variant(*d.Platform) == variant(want):
			return 0
		}
		return 1
	}
	return slices.MinFunc(matches, func(a, b v1.Descriptor) int { return rank(a) - rank(b) }), nil
}

func suits(have, want v1.Platform) bool {
	return have.OS == want.OS && have.Architecture == want.Architecture && (want.Variant == "" || variant(have) == variant(want))
}

// variant is empty for an architecture's baseline.
func variant(p v1.Platform) string {
	if slices.Contains([]string{"amd64/v1", "arm64/v8", "arm/v7"}, p.Architecture+"/"+p.Variant) {
		return ""
	}
	return p.Variant
}

// config is what a sandbox needs of an image's configuration.
type config struct {
	SchemaVersion    int // only a manifest or an index has one
	OS, Architecture string
	Config           struct {
		Env, Entrypoint, Cmd, Shell, OnBuild []string
		User, WorkingDir, StopSignal         string
		ExposedPorts, Volumes                map[string]struct{}
		Labels                               map[string]string
		Healthcheck                          *healthcheck
	}
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

// healthcheck is image.Healthcheck under Docker's JSON keys.
type healthcheck struct {
	Test                                          []string
	Interval, Timeout, StartPeriod, StartInterval time.Duration
	Retries                                       int
}

// stored returns the configuration as the store keeps it.
func (c *config) stored() image.Config {
	from := &c.Config
	var ports []string
	for port := range from.ExposedPorts {
		if !strings.Contains(port, "/") {
			port += "/tcp"
		}
		ports = append(ports, port)
	}
	slices.Sort(ports)
	return image.Config{
		Env: from.Env, User: from.User, WorkingDir: from.WorkingDir, Platform: c.platform(),
		Entrypoint: from.Entrypoint, Cmd: from.Cmd, Ports: slices.Compact(ports), Volumes: slices.Sorted(maps.Keys(from.Volumes)),
		Shell: from.Shell, OnBuild: from.OnBuild, Labels: from.Labels, StopSignal: from.StopSignal,
		Healthcheck: (*image.Healthcheck)(from.Healthcheck),
	}
}

func (c *config) platform() string { return c.OS + "/" + c.Architecture }

// checkPlatform takes OS/ARCH, where an empty part suits any platform.
func checkPlatform(have string, want v1.Platform) error {
	if os, arch, _ := strings.Cut(have, "/"); os != "" && os != want.OS || arch != "" && arch != want.Architecture {
		return fmt.Errorf("it is built for %.80q, not for %s; name its platform to use it anyway", have, want)
	}
	return nil
}

func parseConfig(data []byte, layers int, want v1.Platform) (*config, error) {
	var c config
	if err := json.Unmarshal(data, &c); err != nil {
		return nil, fmt.Errorf("bad configuration: %w", err)
	}
	if err := checkPlatform(c.platform(), want); err != nil {
		return nil, err
	}
	switch {
	case c.SchemaVersion != 0:
		// A docker save archive is stored under the digest of its configuration. If that
		// file were a manifest, the archive could pose as the registry image with that
		// digest.
		return nil, errors.New("bad configuration: it is a manifest")
	case layers > maxLayers:
		return nil, fmt.Errorf("it is over the limit of %d layers", maxLayers)
	case len(c.RootFS.DiffIDs) != layers:
		return nil, fmt.Errorf("its manifest has %d layers, and its configuration %d", layers, len(c.RootFS.DiffIDs))
	case slices.Contains(c.RootFS.DiffIDs, v1.Hash{}):
		return nil, errors.New("bad configuration: a layer lacks its digest")
	}
	// Drop the variables that execve cannot pass: those without a name, or with a NUL.
	c.Config.Env = slices.DeleteFunc(c.Config.Env, func(v string) bool { return !image.IsVariable(v) })
	return &c, nil
}

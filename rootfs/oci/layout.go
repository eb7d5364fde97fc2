package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// files reads the files of a directory or an archive by name.
type files interface {
	open(name string) (r io.ReadCloser, size int64, err error)
}

func readFile(from files, name string) ([]byte, error) {
	r, _, err := from.open(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readDocument(r)
}

// fromFiles stores one image of an OCI layout or of docker save's own format.
// Docker writes both at once, and then only the layout has every platform.
func (u unpacker) fromFiles(ctx context.Context, from files, pick string) (string, error) {
	r, err := layoutRecipe(ctx, from, pick, u.platform)
	if err != nil && !damaged(err) {
		if list, missing := readFile(from, "manifest.json"); missing == nil {
			r, err = dockerRecipe(from, list, pick)
		}
	}
	if err != nil {
		return "", err
	}
	return r.digest, u.unpack(ctx, r, &meter{report: u.progress}, false)
}

type layout struct{ files }

func (l layout) manifest(ctx context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	return l.blob(ctx, d)
}

func (l layout) blob(_ context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	r, _, err := l.open(path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex))
	return r, err
}

func layoutRecipe(ctx context.Context, from files, pick string, platform v1.Platform) (*recipe, error) {
	data, err := readFile(from, "index.json")
	if err != nil {
		return nil, err
	}
	var top document
	if err := json.Unmarshal(data, &top); err != nil {
		return nil, fmt.Errorf("bad index.json: %w", err)
	}
	var names []string
	var picked []v1.Descriptor
	for _, d := range top.Manifests {
		own := slices.DeleteFunc([]string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]},
			func(s string) bool { return s == "" })
		if len(own) == 0 && d.Platform == nil {
			own = []string{d.Digest.String()}
		}
		if len(own) > 0 && !slices.Contains(names, own[0]) && len(names) < 20 {
			names = append(names, own[0])
		}
		if pick == "" || pick == d.Digest.String() || hasName(own, pick) {
			picked = append(picked, d)
		}
	}
	sameImage := !slices.ContainsFunc(picked, func(d v1.Descriptor) bool { return d.Digest != picked[0].Digest })
	if len(picked) == 0 || pick == "" && len(names) > 1 && !sameImage {
		return nil, errPick(pick, names)
	}
	d, err := choosePlatform(picked, platform)
	if err != nil {
		return nil, err
	}
	data, err = readChecked(ctx, layout{from}.manifest, d)
	if err != nil {
		return nil, fmt.Errorf("manifest %s: %w", d.Digest, err)
	}
	return resolve(ctx, layout{from}, data, platform)
}

func hasName(names []string, pick string) bool {
	want, err := name.ParseReference(pick)
	return slices.ContainsFunc(names, func(own string) bool {
		have, errOwn := name.ParseReference(own)
		return own == pick || err == nil && errOwn == nil && have.Name() == want.Name()
	})
}

func errPick(pick string, names []string) error {
	switch {
	case pick != "":
		return fmt.Errorf("it has no image of that name, only %.200q", names)
	case len(names) == 0:
		return errors.New("it holds no image")
	}
	return fmt.Errorf("it holds several images; add a colon and one of %.200q", names)
}

func dockerRecipe(from files, list []byte, pick string) (*recipe, error) {
	type saved struct {
		Config           string
		RepoTags, Layers []string
	}
	var all []saved
	if err := json.Unmarshal(list, &all); err != nil {
		return nil, fmt.Errorf("bad manifest.json: %w", err)
	}
	var names []string
	for _, s := range all[:min(len(all), 20)] {
		names = append(names, s.RepoTags...)
	}
	all = slices.DeleteFunc(all, func(s saved) bool { return pick != "" && !hasName(s.RepoTags, pick) })
	if len(all) != 1 {
		return nil, errPick(pick, names)
	}
	config, err := readFile(from, all[0].Config)
	if err != nil {
		return nil, err
	}
	// The configuration holds the digest of each layer, and the configuration's own
	// digest is its file name.
	r := &recipe{digest: digestOf(config), config: func(context.Context) ([]byte, error) { return config, nil }}
	if base := path.Base(all[0].Config); isHexID(base) && !strings.Contains(base, strings.TrimPrefix(r.digest, "sha256:")) {
		return nil, fmt.Errorf("wrong digest: the configuration %.100q has %s", base, r.digest)
	}
	for _, file := range all[0].Layers {
		content, size, err := from.open(file)
		if err != nil {
			return nil, err
		}
		content.Close()
		r.layers = append(r.layers, layer{size: size, open: func(context.Context) (io.ReadCloser, error) {
			content, _, err := from.open(file)
			return content, err
		}})
	}
	return r, nil
}

package dockerfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// defaultPath is what Docker gives an image that sets no PATH.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// base returns what the FROM of a stage names: an earlier stage, or an image.
func (b *builder) base(ctx context.Context, index int) (*stage, error) {
	expand := b.globals.expander(b.escape)
	ref, err := expand(b.stages[index].BaseName)
	if err != nil {
		return nil, err
	}
	platform, err := expand(b.stages[index].Platform)
	if err != nil {
		return nil, err
	}
	if ref == "" {
		return nil, errors.New("the image's name is empty; an ARG that FROM uses must come before the first FROM")
	}
	if earlier, found := b.find(ref); found && earlier < index {
		return b.stage(ctx, earlier)
	}
	return b.image(ctx, ref, platform, true)
}

// origin returns the files that a --from names: an earlier stage by name or number, or an image.
func (s *stage) origin(ctx context.Context, from string) (snapshot, error) {
	if strings.Contains(from, "$") {
		return snapshot{}, errors.New("--from takes no variables; add a stage such as FROM $IMAGE AS name")
	}
	index, found := s.find(from)
	if number, err := strconv.Atoi(from); err == nil {
		index, found = number, true
	}
	var source *stage
	var err error
	switch {
	case !found:
		if source, err = s.image(ctx, from, "", false); err != nil && !strings.ContainsAny(from, "/:@") {
			err = fmt.Errorf("no stage is named %q, so it was taken for an image: %w", from, err)
		}
	case index < 0 || index >= s.index:
		err = fmt.Errorf("--from=%s is not an earlier stage", from)
	default:
		source, err = s.stage(ctx, index)
	}
	if err != nil {
		return snapshot{}, err
	}
	return source.files, nil
}

// image opens an image, as a stage without steps.
func (b *builder) image(ctx context.Context, ref, platform string, isBase bool) (*stage, error) {
	var img image.Image
	if ref != "scratch" {
		var err error
		if ref, err = b.locate(ref, isBase); err != nil {
			return nil, err
		}
		if s := b.opened[[2]string{ref, platform}]; s != nil {
			return s, nil
		}
		opened, err := oci.Open(ctx, ref, append(slices.Clip(b.images), oci.WithPlatform(platform))...)
		if err != nil {
			return nil, spec.Unprefix(err)
		}
		img = image.Image(opened)
	}
	s := &stage{builder: b, vars: variables{}}
	var err error
	if s.files, err = identify(ctx, img); err != nil {
		return nil, err
	}
	if s.config, err = img.Config(ctx); err != nil {
		return nil, err
	}
	s.config.Platform = cmp.Or(s.config.Platform, platform, b.platform)
	if _, set := spec.Getenv(s.config.Env, "PATH"); !set {
		s.config.Env = append(s.config.Env, "PATH="+defaultPath)
	}
	for _, entry := range s.config.Env {
		key, value, _ := strings.Cut(entry, "=")
		s.vars[key] = value
	}
	b.opened[[2]string{ref, platform}] = s
	return s, nil
}

// locate turns a Dockerfile's name for an image into a reference for oci.Open, which does not
// depend on the working directory.
//
// oci.Open takes any directory for a root file system, so FROM /home would show a Dockerfile
// the caller's files. A path outside the context must therefore come from the caller, as the
// value of an argument. Only FROM may also name an archive or an image's directory.
func (b *builder) locate(ref string, isBase bool) (string, error) {
	if !image.IsPath(ref) {
		parsed, err := name.ParseReference(ref)
		if err != nil {
			return "", fmt.Errorf("%w; a path must start with / or ./", err)
		}
		return parsed.Name(), nil
	}
	if slices.Contains(slices.Collect(maps.Values(b.args)), ref) {
		return ref, nil
	}
	dir, err := filepath.Abs(b.dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(ref) {
		ref = filepath.Join(dir, ref)
	}
	file, pick := ref, ""
	real, err := filepath.EvalSymlinks(file)
	for err != nil && strings.Contains(file, ":") {
		end := strings.LastIndexByte(file, ':')
		file, pick = ref[:end], ref[end:]
		real, err = filepath.EvalSymlinks(file)
	}
	if err != nil {
		return "", err
	}
	if !pathname.Within(real, dir) && (!isBase || !holdsImage(real)) {
		return "", fmt.Errorf("%s is outside the context; to use it as an image, pass its path as a build argument", real)
	}
	return real + pick, nil
}

func holdsImage(path string) bool {
	isFile := func(name string) bool {
		info, err := os.Stat(filepath.Join(path, name))
		return err == nil && info.Mode().IsRegular()
	}
	return isFile("") || isFile("sandbox-image.json") || isFile("oci-layout") && isFile("index.json")
}

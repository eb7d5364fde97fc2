package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// stage is an image as far as it has been built. Only a step that changes files is stored.
// The others change config, whose slices and maps they replace, since stages share them.
type stage struct {
	*builder
	index  int
	files  snapshot
	config image.Config
	vars   variables
	hasCmd bool // the command is this stage's own, and not inherited
}

// stage builds a stage, once, along with those that it needs.
func (b *builder) stage(ctx context.Context, index int) (*stage, error) {
	if s := b.built[index]; s != nil {
		return s, nil
	}
	from := b.stages[index]
	for _, c := range from.Commands {
		if err := checkSupported(c); err != nil {
			return nil, b.blame(lineOf(c.Location()), fmt.Sprint(c), err)
		}
	}
	line := lineOf(from.Location)
	base, err := b.base(ctx, index)
	if err != nil {
		return nil, b.blame(line, from.SourceCode, err)
	}
	b.say("[line %d] %s", line, shorten(from.SourceCode))
	s := &stage{builder: b, index: index, files: base.files, config: base.config, vars: maps.Clone(base.vars)}
	s.config.OnBuild = nil
	for _, trigger := range base.config.OnBuild {
		c, err := parseTrigger(trigger)
		if err == nil {
			err = checkSupported(c)
		}
		if err != nil {
			return nil, b.blame(line, "ONBUILD "+trigger, err)
		}
		if err := s.step(ctx, line, fmt.Sprint("ONBUILD ", c), c); err != nil {
			return nil, err
		}
	}
	for _, c := range from.Commands {
		if err := s.step(ctx, lineOf(c.Location()), fmt.Sprint(c), c); err != nil {
			return nil, err
		}
	}
	b.built[index] = s
	return s, nil
}

func (s *stage) step(ctx context.Context, line int, text string, c instructions.Command) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := s.expand(c)
	// The stages that a step reads come first, so that their output does not land beneath its heading.
	for _, from := range originsOf(c) {
		if err == nil && from != "" {
			_, err = s.origin(ctx, from)
		}
	}
	if err == nil {
		s.say("[line %d] %s", line, shorten(text))
		err = s.carryOut(ctx, c)
	}
	if err != nil {
		return s.blame(line, text, err)
	}
	return nil
}

// expand substitutes the variables in an instruction, in place.
func (s *stage) expand(c instructions.Command) error {
	if _, isArg := c.(*instructions.ArgCommand); isArg {
		return nil // each of its defaults may use the ones before it
	}
	if words, ok := c.(instructions.SupportsSingleWordExpansion); ok {
		if err := words.Expand(s.vars.expander(s.escape)); err != nil {
			return err
		}
	}
	if documents, ok := c.(instructions.SupportsSingleWordExpansionRaw); ok {
		return documents.ExpandRaw(s.vars.documentExpander())
	}
	return nil
}

func originsOf(command instructions.Command) (origins []string) {
	switch c := command.(type) {
	case *instructions.CopyCommand:
		origins = append(origins, c.From)
	case *instructions.RunCommand:
		for _, m := range instructions.GetMounts(c) {
			origins = append(origins, m.From)
		}
	}
	return origins
}

func (s *stage) carryOut(ctx context.Context, command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.RunCommand:
		return s.run(ctx, c)
	case *instructions.CopyCommand:
		return s.copy(ctx, &transfer{SourcesAndDest: c.SourcesAndDest, from: c.From, chown: c.Chown, chmod: c.Chmod, excludes: c.ExcludePatterns, parents: c.Parents})
	case *instructions.AddCommand:
		return s.copy(ctx, &transfer{SourcesAndDest: c.SourcesAndDest, chown: c.Chown, chmod: c.Chmod, excludes: c.ExcludePatterns, add: c})
	case *instructions.WorkdirCommand:
		return s.workdir(ctx, c.Path)
	case *instructions.ArgCommand:
		return s.vars.declare(c, s.escape, s.args, s.globals)
	}
	return s.configure(command)
}

// absolute resolves a path in the image against the working directory.
func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.config.WorkingDir, name)
}

// workdir carries out WORKDIR. The directories that it makes belong to the stage's user.
func (s *stage) workdir(ctx context.Context, dir string) error {
	if dir == "" {
		return errors.New("the directory's name is empty")
	}
	dir = s.absolute(dir)
	s.config.WorkingDir = dir
	return s.cached(ctx, keyOf("workdir", s.files.id, dir, s.config.User), func(key string) (image.Image, error) {
		base, err := openImage(ctx, s.files.Image)
		if err != nil {
			return image.Image{}, err
		}
		defer base.Close()
		_, f, err := resolve(base, dir)
		if err != nil {
			return image.Image{}, err
		}
		if f.isDir() { // storing this outcome spares later builds the look
			return s.store.Extend(ctx, s.files.Image, key, nil, s.stepConfig())
		}
		owner, err := lookUpOwner(base, s.config.User)
		if err != nil {
			return image.Image{}, err
		}
		return s.extend(ctx, key, base, owner, func(d *destination) error {
			_, err := d.makeDir(dir)
			return err
		})
	})
}

// cached advances the stage to the image that the store has under key, or else that produce makes.
func (s *stage) cached(ctx context.Context, key string, produce func(key string) (image.Image, error)) (err error) {
	img, found := s.store.Cached(ctx, key)
	if found && !s.noCache {
		s.say("(cached)")
	} else if img, err = produce(key); err != nil {
		return err
	}
	s.files, err = identify(ctx, img)
	return err
}

// stepConfig is the configuration of a step's image: all that the sandbox of a RUN takes from it.
func (s *stage) stepConfig() image.Config {
	return image.Config{Env: slices.Clone(s.config.Env), Platform: s.config.Platform}
}

// extend stores what fill writes, as a layer over the stage's files. base is those files.
func (s *stage) extend(ctx context.Context, key string, base statter, owner ids.Owner, fill func(*destination) error) (image.Image, error) {
	r, w := io.Pipe()
	filled := make(chan error, 1)
	go func() {
		d := newDestination(base, w, owner)
		err := fill(d)
		if err == nil {
			err = d.out.Close()
		}
		if err != nil {
			// The cause itself could be io.EOF, which the store would take for the layer's end.
			w.CloseWithError(errAbandoned)
		}
		w.Close()
		filled <- err
	}()
	img, err := s.store.Extend(ctx, s.files.Image, key, r, s.stepConfig())
	r.Close()
	if cause := <-filled; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return image.Image{}, cause
	}
	return img, err
}

var errAbandoned = errors.New("the layer was abandoned")

// imageTree is the files of an image.
type imageTree struct{ *image.Tree }

func openImage(ctx context.Context, img image.Image) (imageTree, error) {
	t, err := img.Open(ctx)
	return imageTree{t}, err
}

func (t imageTree) stat(name string) (*file, error) {
	if name == "/" {
		return &file{tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}}, nil
	}
	h, err := t.Lstat(name)
	if err != nil {
		return nil, err
	}
	return &file{*h}, nil
}

func (t imageTree) list(name string) ([]string, error)      { return t.ReadDir(name) }
func (t imageTree) open(name string) (io.ReadCloser, error) { return t.OpenFile(name) }

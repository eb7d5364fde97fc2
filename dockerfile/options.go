package dockerfile

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// Option adjusts [Build].
type Option func(*options) error

type options struct {
	file    string
	args    map[string]string
	secrets map[string][]byte
	target  string
	tags    []string
	output  io.Writer
	sandbox []sandbox.Option
	images  []oci.Option
	noCache bool
}

func gather(opts []Option) (*options, error) {
	o := &options{args: map[string]string{}, secrets: map[string][]byte{}, output: io.Discard}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(o); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// WithFile names the Dockerfile. As with docker build -f, a relative path starts at the
// working directory. The default, also for "", is the context's Dockerfile, dockerfile
// or Containerfile.
func WithFile(path string) Option {
	return func(o *options) error { o.file = path; return nil }
}

// WithArg gives a value to an ARG, in place of its default, as docker build --build-arg does. A
// name that no ARG declares is not an error, but causes a line in [WithOutput].
func WithArg(name, value string) Option {
	return func(o *options) error {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return fmt.Errorf("%.80q is not the name of a build argument", name)
		}
		if strings.Contains(value, "\x00") {
			return fmt.Errorf("the build argument %.80q holds a NUL", name)
		}
		o.args[name] = value
		return nil
	}
}

// WithSecret gives a value to RUN --mount=type=secret,id=ID. The command can read it,
// but it is no part of the image or of the cache's keys. For a credential that the command
// should use without reading it, see egress.Secret. By default there are no secrets.
func WithSecret(id string, value []byte) Option {
	return func(o *options) error {
		if id == "" {
			return errors.New("a secret has no id")
		}
		o.secrets[id] = slices.Clone(value)
		return nil
	}
}

// WithTarget names the stage to build. The default, also for "", is the last one.
func WithTarget(stage string) Option {
	return func(o *options) error { o.target = stage; return nil }
}

// WithTag gives the image a name in the store, by which oci.Open and a later FROM find it.
// It may be repeated. By default the image has no name.
func WithTag(name string) Option {
	return func(o *options) error {
		o.tags = append(o.tags, name)
		return nil
	}
}

// WithOutput sends a line for each step, and all that its command prints, to w. By default,
// and for nil, only the end of a failed command's output is kept, in the [Error].
func WithOutput(w io.Writer) Option {
	return func(o *options) error {
		if w == nil {
			w = io.Discard
		}
		o.output = w
		return nil
	}
}

// WithSandbox adds options to the sandbox of each RUN. Their egress policy also decides
// which URLs ADD may fetch. By default a step has no network and no time limit.
//
// The build sets the image, the user and the working directory, and adds
// sandbox.WithDockerCompat.
func WithSandbox(opts ...sandbox.Option) Option {
	return func(o *options) error { o.sandbox = append(o.sandbox, opts...); return nil }
}

// WithImages adds options for opening the images that FROM and --from name. Their store
// also holds the result and the cache. The defaults are those of oci.Open.
func WithImages(opts ...oci.Option) Option {
	return func(o *options) error { o.images = append(o.images, opts...); return nil }
}

// WithNoCache runs every step again, and replaces what the cache has for it. By default a
// step is skipped if the store has its result.
func WithNoCache() Option {
	return func(o *options) error { o.noCache = true; return nil }
}

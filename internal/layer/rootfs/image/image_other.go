//go:build !linux

package image

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Only Linux unpacks or runs images.

type (
	Builder struct{}
	Tree    struct{}
	Pack    struct {
		io.Writer
		Gzip bool
	}
	opened struct{}
)

func (*opened) release() {}

func (Image) Open(context.Context) (*Tree, error) { return nil, spec.ErrUnsupported }
func (Image) ID(context.Context) (string, error)  { return "", spec.ErrUnsupported }
func (*Tree) Close()                              {}
func (*Tree) Resolve(string) (string, error)      { return "", spec.ErrUnsupported }
func (*Tree) Lstat(string) (*tar.Header, error)   { return nil, spec.ErrUnsupported }
func (*Tree) ReadDir(string) ([]string, error)    { return nil, spec.ErrUnsupported }
func (*Tree) OpenFile(string) (*os.File, error)   { return nil, spec.ErrUnsupported }

func (*Tree) Walk(context.Context, string, func(*tar.Header, io.Reader) error) error {
	return spec.ErrUnsupported
}

func (*Builder) Begin(context.Context, string) (*Pack, error) { return nil, spec.ErrUnsupported }
func (*Builder) Reuse(context.Context, string) (bool, error)  { return false, spec.ErrUnsupported }
func (*Builder) AddLayer(context.Context, io.Reader) error    { return spec.ErrUnsupported }
func (*Builder) AddArchive(context.Context, io.Reader) error  { return spec.ErrUnsupported }

func (Image) Acquire(context.Context, string) (*Lease, error) { return nil, spec.ErrUnsupported }
func (Image) Config(context.Context) (Config, error)          { return Config{}, spec.ErrUnsupported }
func (*Lease) Tar(context.Context, io.Writer) error           { return spec.ErrUnsupported }
func (*Lease) Key(context.Context) (string, error)            { return "", spec.ErrUnsupported }
func Stamp(string) string                                     { return "" }
func Foreign(string) bool                                     { return false }

func Save(context.Context, Destination, *Lease, []Upper) (Image, error) {
	return Image{}, spec.ErrUnsupported
}

func SaveArchive(context.Context, Destination, io.Reader, Config) (Image, error) {
	return Image{}, spec.ErrUnsupported
}

func CheckSave(string, string) error { return spec.ErrUnsupported }

func OpenStore(string, bool) (*Store, error)                { return nil, spec.ErrUnsupported }
func (*Store) Temp() string                                 { return "" }
func (*Store) Platform(string) string                       { return "" }
func (*Store) Dir(string) string                            { return "" }
func (*Store) Lookup(context.Context, Name) (Name, bool)    { return Name{}, false }
func (*Store) Record(Name) error                            { return spec.ErrUnsupported }
func (*Store) Has(context.Context, string) bool             { return false }
func (*Store) Claim(context.Context, Name) (func(), error)  { return nil, spec.ErrUnsupported }
func (*Store) List(context.Context) ([]Info, error)         { return nil, spec.ErrUnsupported }
func (*Store) Remove(context.Context, string) (bool, error) { return false, spec.ErrUnsupported }
func (*Store) Tidy(context.Context, time.Duration) error    { return spec.ErrUnsupported }

func (*Store) Add(context.Context, Limits, func(*Builder) (string, Config, error)) (string, error) {
	return "", spec.ErrUnsupported
}

func (*Store) AddDir(context.Context, string, Limits) (string, error) {
	return "", spec.ErrUnsupported
}

func (Image) Pin(string) error                                  { return nil }
func (Image) Built() bool                                       { return false }
func (*Store) Size() int64                                      { return 0 }
func (*Store) HasLayer(string) bool                             { return false }
func (*Store) Cached(context.Context, string) (Image, bool)     { return Image{}, false }
func (*Store) Keep(context.Context, Image) (Image, error)       { return Image{}, spec.ErrUnsupported }
func (*Store) Tag(context.Context, Image, string, string) error { return spec.ErrUnsupported }

func (*Store) Extend(context.Context, Image, string, io.Reader, Config) (Image, error) {
	return Image{}, spec.ErrUnsupported
}

func (*Store) CacheDir(context.Context, string) (string, func(), error) {
	return "", nil, spec.ErrUnsupported
}

//go:build !linux

package image

import (
	"context"
	"io"

	"github.com/sandbox/sandbox/internal/fault"
)

// Only Linux unpacks or runs images.

type Builder struct{}

func (*Builder) AddLayer(context.Context, io.Reader) error   { return fault.ErrUnsupported }
func (*Builder) AddArchive(context.Context, io.Reader) error { return fault.ErrUnsupported }

func (Image) Acquire(context.Context, string) (*Lease, error) { return nil, fault.ErrUnsupported }
func (*Lease) Tar(context.Context, io.Writer) error           { return fault.ErrUnsupported }
func (*Lease) Key(context.Context) (string, error)            { return "", fault.ErrUnsupported }
func Stamp(string) string                                     { return "" }
func Foreign(string) bool                                     { return false }

func Save(context.Context, string, *Lease, []Upper) (Image, error) {
	return Image{}, fault.ErrUnsupported
}

func SaveArchive(context.Context, string, io.Reader, Config) (Image, error) {
	return Image{}, fault.ErrUnsupported
}

func CheckSave(string, string) error { return fault.ErrUnsupported }

func OpenStore(string, bool) (*Store, error)                { return nil, fault.ErrUnsupported }
func (*Store) Temp() string                                 { return "" }
func (*Store) Platform(string) string                       { return "" }
func (*Store) Dir(string) string                            { return "" }
func (*Store) Lookup(context.Context, Name) (Name, bool)    { return Name{}, false }
func (*Store) Record(Name) error                            { return fault.ErrUnsupported }
func (*Store) Has(context.Context, string) bool             { return false }
func (*Store) Claim(context.Context, Name) (func(), error)  { return nil, fault.ErrUnsupported }
func (*Store) List(context.Context) ([]Info, error)         { return nil, fault.ErrUnsupported }
func (*Store) Remove(context.Context, string) (bool, error) { return false, fault.ErrUnsupported }
func (*Store) Tidy(context.Context) error                   { return fault.ErrUnsupported }

func (*Store) Add(context.Context, Limits, func(*Builder) (string, Config, error)) (string, error) {
	return "", fault.ErrUnsupported
}

func (*Store) AddFolder(context.Context, string, Limits) (string, error) {
	return "", fault.ErrUnsupported
}

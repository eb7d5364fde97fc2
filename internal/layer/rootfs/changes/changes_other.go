//go:build !linux

package changes

import (
	"context"
	"io"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Only Linux has overlays.

func AwaitFileClock(time.Time)                                {}
func Scan(context.Context, Source) (*Set, error)              { return nil, spec.ErrUnsupported }
func Import(context.Context, io.Reader, Source) (*Set, error) { return nil, spec.ErrUnsupported }
func (*Set) Apply(context.Context, Options) error             { return spec.ErrUnsupported }

func (s *Set) preview(Options) (*Set, func(), error) { return s, func() {}, nil }

func Prepare(context.Context, string, string) (Recovery, error) {
	return Recovery{}, spec.ErrUnsupported
}
func extract(context.Context, string, []looseFile) error { return spec.ErrUnsupported }

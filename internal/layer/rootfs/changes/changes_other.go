//go:build !linux

package changes

import (
	"context"
	"io"
	"time"

	"github.com/sandbox/sandbox/internal/fault"
)

// Only Linux has overlays.

func Settle(time.Time)                                        {}
func Scan(context.Context, Source) (*Set, error)              { return nil, fault.ErrUnsupported }
func Import(context.Context, io.Reader, Source) (*Set, error) { return nil, fault.ErrUnsupported }
func (*Set) Apply(context.Context, Options) error             { return fault.ErrUnsupported }

func Prepare(context.Context, string, string) (Recovery, error) {
	return Recovery{}, fault.ErrUnsupported
}
func extract(context.Context, string, []looseFile) error { return fault.ErrUnsupported }

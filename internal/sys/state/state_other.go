//go:build !linux

package state

import (
	"os"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Only Linux has sandboxes that keep state.

func Open(string) (*Root, error)        { return nil, spec.ErrUnsupported }
func Sweep(string)                      {}
func (*Root) New() (string, error)      { return "", spec.ErrUnsupported }
func Remove(string, ids.Map) error      { return spec.ErrUnsupported }
func At(string) (*Root, error)          { return nil, spec.ErrUnsupported }
func TempFile(string) (*os.File, error) { return nil, spec.ErrUnsupported }

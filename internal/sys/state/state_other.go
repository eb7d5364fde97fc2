//go:build !linux

package state

import (
	"os"

	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Only Linux has sandboxes that keep state.

func Open(string) (*Root, error)        { return nil, fault.ErrUnsupported }
func Sweep(string)                      {}
func (*Root) New() (string, error)      { return "", fault.ErrUnsupported }
func Remove(string, ids.Map) error      { return fault.ErrUnsupported }
func At(string) (*Root, error)          { return nil, fault.ErrUnsupported }
func TempFile(string) (*os.File, error) { return nil, fault.ErrUnsupported }

package owner

import (
	"errors"

	"github.com/sandbox/sandbox/internal/ids"
)

type helper struct{}

func startHelper(ids.Map) (*helper, error)         { return nil, errors.ErrUnsupported }
func (*helper) close()                             {}
func (*helper) open(int, string, int) (int, error) { return -1, errors.ErrUnsupported }
func (*helper) getxattr(int, string, []byte) error { return errors.ErrUnsupported }
func (*helper) set(int, []Attr) error              { return errors.ErrUnsupported }

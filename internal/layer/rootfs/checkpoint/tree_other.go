//go:build !linux

package checkpoint

import (
	"context"
	"os"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

func lockDir(string, bool) (unlock func(), err error) { return nil, spec.ErrUnsupported }

func checkOwner(string) error { return nil }

func removeTree(dir string, _ ids.Map) error { return os.RemoveAll(dir) }

func copyTree(context.Context, string, string, ids.Map) error { return spec.ErrUnsupported }

func digestTree(context.Context, string, ids.Map) (string, error) { return "", spec.ErrUnsupported }

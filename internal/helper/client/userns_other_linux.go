//go:build !amd64 && !arm64

package client

import (
	"context"
	"os"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// UserNamespace fails on an architecture without a helper.
func UserNamespace(context.Context, ids.Map) (*os.File, error) { return nil, Usable() }

//go:build amd64 || arm64

package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/sandbox/sandbox/internal/helper"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// ErrUserNamespace marks the kernel's refusal in UserNamespace.
var ErrUserNamespace = errors.New("make a user namespace")

// UserNamespace returns an empty user namespace with the map m, as an idmapped
// mount needs. Only root can make one.
func UserNamespace(ctx context.Context, m ids.Map) (*os.File, error) {
	pid, err := helper.NewUserNamespace()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUserNamespace, err)
	}
	defer func() { _, _ = reap(pid) }()
	if err := m.Apply(ctx, pid); err != nil {
		return nil, fmt.Errorf("map user ids: %w", err)
	}
	return os.Open("/proc/" + strconv.Itoa(pid) + "/ns/user")
}

package e2e

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
)

func TestNewContextFailsOnceCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if sb, err := sandbox.NewContext(ctx, sandbox.Disabled()); sb != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", sb, err)
	}
}

func TestUnsupportedErrorNamesTheLayer(t *testing.T) {
	_, err := sandbox.New(
		sandbox.Optional(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp),
		sandbox.WithCgroup(cgroup.Limits{PIDs: 64, Parent: "/no-such-group"}),
	)
	var unsupported *sandbox.UnsupportedError
	if !errors.As(err, &unsupported) || !errors.Is(err, sandbox.ErrUnsupported) || !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("got %v", err)
	}
	// Elsewhere the obstacle is the operating system, and no one layer.
	if runtime.GOOS == "linux" && unsupported.Layer != sandbox.Cgroup {
		t.Errorf("the layer is %q in %v", unsupported.Layer, err)
	}
	if !errors.Is(err, unsupported.Cause) || unsupported.Remedy == "" || !strings.Contains(err.Error(), unsupported.Remedy) {
		t.Errorf("%#v does not match %v", unsupported, err)
	}
}

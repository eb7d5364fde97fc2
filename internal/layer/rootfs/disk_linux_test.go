package rootfs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

func testWork() *Work { return &Work{root: &Root{config: Config{Spec: new(spec.Spec), Mounts: true}}} }

// This sandbox has no /tmp to look at.
func TestPrivateDirectoriesKeepTheirDefaultBound(t *testing.T) {
	f := &Files{Work: testWork(), tree: new(mounts.Tree), View: new(view.View)}
	var info unix.Sysinfo_t
	if err := errors.Join(f.BoundPrivate(), unix.Sysinfo(&info)); err != nil {
		t.Fatal(err)
	}
	if want := int64(info.Totalram) * int64(info.Unit) / 4; f.privateBound != want {
		t.Errorf("the bound is %d, want %d", f.privateBound, want)
	}
}

func TestAFailedMeasurementOfALayerIsNotASize(t *testing.T) {
	const size = 1 << 20
	dir := t.TempDir()
	upper := filepath.Join(dir, state.RootUpper)
	if err := errors.Join(os.Mkdir(upper, 0o700), os.WriteFile(upper+"/f", []byte(strings.Repeat("x", size)), 0o600)); err != nil {
		t.Fatal(err)
	}
	// No user can look up this name.
	parts, w := []*checkpoint.Part{{Dir: filepath.Join(dir, strings.Repeat("x", 300))}}, testWork()
	if got, err := w.shownSize(t.Context(), parts, state.RootUpper); !errors.Is(err, unix.ENAMETOOLONG) {
		t.Errorf("of a layer that cannot be read: %d, %v", got, err)
	}
	parts[0].Dir = dir
	if got, err := w.shownSize(t.Context(), parts, state.RootUpper); got < size || err != nil {
		t.Errorf("once it can: %d, %v", got, err)
	}
}

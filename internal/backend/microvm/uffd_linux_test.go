package microvm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/cache"
	"github.com/sandbox/sandbox/internal/spec"
)

func standInForProc(t *testing.T, devices, sysctl string) {
	files := fstest.MapFS{"misc": {Data: []byte(devices)}}
	if sysctl != "" {
		files["sys/vm/unprivileged_userfaultfd"] = &fstest.MapFile{Data: []byte(sysctl)}
	}
	var real fs.FS
	real, hostProc = hostProc, files
	t.Cleanup(func() { hostProc = real })
}

func TestUFFDNeedsTheDeviceOrTheSysctl(t *testing.T) {
	for _, c := range []struct{ devices, sysctl, remedy string }{
		{"232 kvm\n126 userfaultfd\n", "0\n", ""},
		{"232 kvm\n", "1\n", ""},
		{"232 kvm\n", "0\n", "vm.unprivileged_userfaultfd=1"},
		{"232 kvm\n", "", "CONFIG_USERFAULTFD"},
	} {
		standInForProc(t, c.devices, c.sysctl)
		err := checkStart(firecracker.RestoreUFFD)
		if c.remedy == "" && err != nil || c.remedy != "" && (!spec.Lacks(err, spec.MicroVM) || !strings.Contains(err.Error(), c.remedy)) {
			t.Errorf("%+v: %v", c, err)
		}
		if err := checkStart(firecracker.RestoreFile); err != nil {
			t.Errorf("%+v, from a file: %v", c, err)
		}
	}
}

func TestRefusedUFFDKeepsTheSnapshot(t *testing.T) {
	standInForProc(t, "", "0\n")
	c, err := cache.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	snapshot, err := c.Get(t.Context(), "snapshot", "key", []string{stateFile}, func(dir string) error {
		return os.WriteFile(filepath.Join(dir, stateFile), nil, 0o600)
	})
	if err != nil {
		t.Fatal(err)
	}
	_, err = (&launcher{cache: c}).workingSet(t.Context(), &template{machine: snapshot})
	if !errors.Is(err, spec.ErrUnsupported) || !snapshot.Intact() {
		t.Errorf("%v; the snapshot is intact: %v", err, snapshot.Intact())
	}
}

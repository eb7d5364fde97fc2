package main

import (
	"embed"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/egress"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// The tasks are embedded because the test also runs as a user who may not be able to read them.
//
//go:embed tasks
var tasks embed.FS

// onDebian returns a harness whose "debian:12" is the root from debootstrap, with a mirror on loopback.
func onDebian(t *testing.T) *harness {
	root := it.Debian(t)
	packages := filepath.Join(filepath.Dir(root), "mirror")
	if _, err := os.Stat(packages); err != nil {
		testenv.Lacks(t, "debian", "run examples/harness/debian.sh as root to make "+packages)
	}
	mirror := httptest.NewServer(http.FileServer(http.Dir(packages)))
	t.Cleanup(mirror.Close)
	address := netip.MustParseAddrPort(mirror.Listener.Addr().String())
	host := fmt.Sprint("mirror.test:", address.Port())

	dir := it.TempDir(t)
	h := &harness{
		parallel: 3, timeout: 5 * time.Minute,
		images: []oci.Option{oci.WithStore(dir + "/store"), oci.WithPull(oci.PullNever)},
		builds: egress.Policy{
			Allow: []string{host}, Proxy: "DIRECT",
			Hosts:      map[string]string{"mirror.test": address.Addr().String()},
			AllowAddrs: []string{address.Addr().String()},
		},
	}
	// Docker's image of Debian also keeps packages from starting their servers, and dpkg from syncing.
	base := fmt.Sprintf(`FROM %s
COPY <<END /etc/apt/sources.list
deb [trusted=yes] http://%s/ ./
END
COPY --chmod=755 <<END /usr/sbin/policy-rc.d
#!/bin/sh
exit 101
END
RUN echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/unsafe-io
`, root, host)
	it.Must(t, os.Mkdir(dir+"/base", 0o755))
	it.Must(t, os.WriteFile(dir+"/base/Dockerfile", []byte(base), 0o644))
	_, err := dockerfile.Build(t.Context(), dir+"/base", dockerfile.WithTag("debian:12"), dockerfile.WithImages(h.images...))
	it.Must(t, err)
	return h
}

func TestTasksPassOnlyWithTheirSolutions(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		if os.Geteuid() != 0 && ids.For(0, 0, true).Kind != ids.Subordinate {
			testenv.Lacks(t, "root", "the tasks have several users, which needs root or subordinate ids")
		}
		t.Setenv("HOME", t.TempDir())
		h, dir := onDebian(t), t.TempDir()
		it.Must(t, os.CopyFS(dir, tasks))
		dirs := []string{dir + "/tasks/orders", dir + "/tasks/ssh-login", dir + "/tasks/sudo"}
		for _, verdict := range []string{"PASS", "FAIL"} {
			h.unsolved = verdict == "FAIL"
			var out strings.Builder
			passed := h.runAll(t.Context(), dirs, &out)
			for _, task := range dirs {
				if passed == h.unsolved || !strings.Contains(out.String(), verdict+"  "+task) {
					t.Fatalf("want %s for %s:\n%s", verdict, task, &out)
				}
			}
		}
	})
}

func TestBrokenTaskIsAnErrorAndNoFailure(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"solution.sh": "", "test.sh": "", "Dockerfile": "FROM scratch\nFORM x\n"} {
		it.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	h := harness{parallel: 1, images: []oci.Option{oci.WithStore(t.TempDir()), oci.WithPull(oci.PullNever)}}
	var out strings.Builder
	if h.runAll(t.Context(), []string{dir, dir + "/missing"}, &out) || strings.Count(out.String(), "ERROR "+dir) != 2 {
		t.Error(&out)
	}
}

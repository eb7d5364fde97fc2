package hosts

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/tools/lab/image"
)

// The tests named TestContainer run both in real Docker and in its imitation.

// container returns a host that starts a container with the given flags of docker run.
func container(t *testing.T, uid int, flags ...string) host {
	var args []string
	flags = append(containerFlags(t, uid), flags...)
	if needHost(t, "runc", "docker", "ubuntu") == "runc" {
		goroot := strings.TrimSpace(run(t, "go", "env", "GOROOT"))
		args = []string{"env", "PATH=" + tool("runc/usr/sbin"), tool("runc/container"), "-v", goroot + ":" + image.GoRoot + ":ro"}
		args = append(args, flags...)
	} else {
		startDocker(t)
		args = slices.Concat([]string{"docker", "run", "--rm", "--network=none"}, flags, []string{imageName})
	}
	return func(t *testing.T, script string) string {
		t.Helper()
		return run(t, slices.Concat(args, []string{"sh", "-c", prelude + script})...)
	}
}

func containerFlags(t *testing.T, uid int) []string {
	testdata, err := filepath.Abs("testdata")
	if err != nil {
		t.Fatal(err)
	}
	return []string{
		"--user", fmt.Sprintf("%d:%[1]d", uid), "-v", testdata + ":/mnt:ro",
		"-v", tool("bin/sandbox") + ":/usr/local/bin/sandbox:ro", "-v", tool("bin/readme") + ":/usr/local/bin/readme:ro",
	}
}

// eachContainer runs a subtest for each user of a container with the given flags.
func eachContainer(t *testing.T, flags []string, test func(*testing.T, host)) {
	needHost(t, "runc", "docker")
	eachUser(t, func(t *testing.T, uid int) { test(t, container(t, uid, flags...)) })
}

func TestContainerHasDockersDefaults(t *testing.T) {
	name := needHost(t, "runc", "docker")
	out := container(t, 0)(t, "cat /proc/self/status /proc/self/mounts; ls /sys/class/net; cat /proc/self/attr/current || true")
	says(t, out, "CapEff:\t00000000a80425fb", "Seccomp:\t2", "overlay / overlay", " /proc/sys proc ro,")
	says(t, find(t, out, ` /dev/shm tmpfs (.*)`), "noexec", "size=65536k")
	if name == "docker" {
		says(t, out, "docker-default (enforce)")
	}
}

func TestContainerFallback(t *testing.T) { eachContainer(t, nil, wantFallback) }

func TestContainerGoTest(t *testing.T) {
	eachContainer(t, []string{"-v", tool("gocache") + ":/opt"}, func(t *testing.T, h host) {
		// The cache holds the standard library. The comment makes the package itself new to it.
		out := h(t, `cd go; echo "// $PWD" >>greeting_test.go
			`+fallback+`--rw /opt -e GOCACHE=/opt -e CGO_ENABLED=0 -- go test -v -x`)
		says(t, out, "/compile ", "/link ", "--- PASS: TestServer")
	})
}

func TestContainerPytest(t *testing.T) {
	eachContainer(t, nil, func(t *testing.T, h host) {
		out := h.steps(t, fallback+"-- "+pytest+"python/test_sockets.py", fallback+"--host-scratch -- "+pytest+"python")
		says(t, out[0], "3 passed")
		says(t, out[1], "7 passed")
	})
}

func TestContainerNode(t *testing.T) {
	eachContainer(t, nil, func(t *testing.T, h host) {
		says(t, h(t, fallback+"-- node node/server.js"), "hello /world")
	})
}

func TestContainerReview(t *testing.T) {
	eachContainer(t, nil, func(t *testing.T, h host) { wantReview(t, h, fallback) })
}

func TestContainerFailureNamesHostScratch(t *testing.T) {
	eachContainer(t, nil, func(t *testing.T, h host) {
		var scripts []string
		for _, command := range []string{
			`/usr/bin/python3 -c 'import multiprocessing; multiprocessing.Pool(1)'`,
			`/usr/bin/python3 -c 'import pty; pty.openpty()'`,
			"touch /tmp/fixed-name", "cat /proc/self/status", "ps",
		} {
			scripts = append(scripts, "fails "+fallback+"-- "+command)
		}
		for _, out := range h.steps(t, scripts...) {
			says(t, out, "--host-scratch")
		}
	})
}

func TestContainerFallbackSaysWhatItLoses(t *testing.T) {
	needHost(t, "runc", "docker")
	out := container(t, 0).steps(t,
		"echo KEY=hidden >.env; "+fallback+"-c true",
		fallback+"--diff -c true",
		"fails "+fallback+"--hide .env -c true",
		"chmod 755 .; chown -R 1234:1235 .; fails "+fallback+"-- touch new",
		"fails "+fallback+"--diff -- touch new",
		"fails sandbox doctor",
	)
	says(t, out[0], "neither masked nor read-only", "/.env", "--cow")
	omits(t, out[1], "neither masked")
	says(t, out[2], "seccomp filter")
	omits(t, out[2], "--optional")
	for _, text := range out[3:] {
		says(t, text, "--user 1234:1235")
	}
}

func TestContainerReadOnlyProc(t *testing.T) {
	eachContainer(t, nil, func(t *testing.T, h host) {
		says(t, h(t, fallback+"--ro /proc -- cat /proc/self/status"), "NoNewPrivs:\t1")
	})
}

func TestContainerWithNamespaces(t *testing.T) {
	documented := dockerFlags(t, namespacesRecipe)
	for name, flags := range map[string][]string{
		"documented":             documented,
		"documented on a volume": slices.Concat(documented, []string{"-v", "workspaces:/state", "-e", "WORKSPACES=/state"}),
		"privileged":             {"--privileged"},
	} {
		t.Run(name, func(t *testing.T) {
			eachContainer(t, flags, func(t *testing.T, h host) {
				wantNamespaces(t, h)
				wantReview(t, h, "sandbox run ")
			})
		})
	}
}

// One message names every flag that is missing and no other, and those flags are enough.
func TestContainerRemedyIsWhole(t *testing.T) {
	missing := []string{"systempaths=unconfined"}
	if needHost(t, "runc", "docker") == "docker" {
		missing = append(missing, "apparmor=unconfined")
	}
	for name, c := range map[string]struct{ given, missing []string }{
		"default":            {nil, slices.Concat(missing, []string{"seccomp=unconfined"})},
		"seccomp unconfined": {[]string{"--security-opt", "seccomp=unconfined"}, missing},
	} {
		t.Run(name, func(t *testing.T) {
			eachUser(t, func(t *testing.T, uid int) {
				message := wantRefusal(t, container(t, uid, c.given...), slices.Concat(c.missing, []string{"Docker"})...)
				advised := advisedFlags(t, message)
				if len(advised) != 2*len(c.missing) {
					t.Errorf("the advice is %q, want only %q", advised, c.missing)
				}
				says(t, container(t, uid, slices.Concat(c.given, advised)...)(t, "sandbox run -- make test"), made)
			})
		})
	}
}

func advisedFlags(t *testing.T, message string) []string {
	t.Helper()
	return strings.Fields(find(t, message, "`(--security-opt [^`]*)`"))
}

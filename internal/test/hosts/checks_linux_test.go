package hosts

import (
	"strings"
	"testing"
)

const (
	// fallback runs a command without namespaces, where the host refuses them.
	fallback = "sandbox run --optional namespaces "
	// made is what testdata/Makefile prints.
	made = "make test has run"
	// pytest leaves out the plugins, which are slow to load.
	pytest = "env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 /usr/bin/python3 -m pytest -q "
)

// wantRefusal checks that run and doctor both fail, and give the same cause and remedy,
// with the given phrases. It returns the message of run.
func wantRefusal(t *testing.T, h host, phrases ...string) string {
	t.Helper()
	out := h.steps(t, "fails sandbox run -c true", "fails sandbox doctor")
	t.Log(out[0])
	for _, text := range out {
		says(t, text, phrases...)
		says(t, text, "--optional namespaces")
	}
	omits(t, out[1], "Sandboxes work here")
	if strings.Contains(out[0], "container") {
		omits(t, out[1], "systemd")
	}
	return out[0]
}

// wantFallback checks the documented way to do without namespaces, in the command and
// in the README's example, and that the container's own servers stay out of reach.
func wantFallback(t *testing.T, h host) {
	t.Helper()
	out := h.steps(t,
		recipe(t, fallbackRecipe),
		"fails readme",
		"readme with-options",
		"/usr/bin/python3 python/neighbours.py env",
		"/usr/bin/python3 python/neighbours.py "+fallback+"--host-scratch --",
	)
	says(t, out[0], made)
	says(t, out[1], "sandbox.Optional(sandbox.Namespaces)")
	says(t, out[2], made)
	says(t, out[3], "reached: port socket abstract terminal")
	says(t, out[4], "reached: nothing")
}

// wantReview checks that --diff leaves the workspace alone, and that --apply then makes
// the same changes. The script's run is `sandbox run` with its flags.
func wantReview(t *testing.T, h host, run string) {
	t.Helper()
	const edit = ` -c 'echo new >kept; rm gone; echo made >added; cat .env'`
	out := h.steps(t,
		"echo old >kept; echo old >gone; echo KEY=hidden >.env",
		run+"--diff"+edit,
		"cat kept gone; test ! -e added",
		run+"--apply"+edit,
		"cat kept added .env; test ! -e gone; test -O added",
	)
	says(t, out[1], "-old\n+new\n", "deleted file", "+made\n")
	omits(t, out[1], "hidden\n")
	says(t, out[2], "old\nold\n")
	says(t, out[4], "new\nmade\nKEY=hidden\n")
}

// wantNamespaces checks that a default sandbox works, and keeps root's files private.
func wantNamespaces(t *testing.T, h host) {
	t.Helper()
	out := h.steps(t,
		"sandbox doctor",
		"readme; test -O product",
		"readlink /proc/self/ns/pid /proc/self/ns/net",
		"sandbox run -- readlink /proc/self/ns/pid /proc/self/ns/net",
		`test "$(id -u)" != 0 || grep -q root: /etc/shadow; sandbox run -c 'cat /etc/shadow; echo tried'`,
	)
	says(t, out[0], "Sandboxes work here")
	says(t, out[1], made)
	says(t, out[3], "pid:[", "net:[")
	omits(t, out[3], strings.Fields(out[2])...)
	says(t, out[4], "tried")
	omits(t, out[4], "root:")
}

package policy_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/policy"
)

func TestAFileGovernsASandbox(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.toml")
	if err := os.WriteFile(path, []byte(`version = 1
env = ["GREETING=hello"]
user = "0"
workspace = { path = ".", at = "/app" }
namespaces = { hostname = "builder", temp_size = "1M" }
seccomp = { profile = "docker", deny = ["mkdir", "mkdirat"] }
network.presets = ["pypi"]
`), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	opts, err := p.Options(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	sb := testbox.New(t, opts...)
	res, err := sb.Run(t.Context(), sandbox.Shell(`echo $GREETING $(id -u) $(pwd) $(uname -n)
		touch new && echo writable
		mkdir folder || echo filtered
		head -c 2M /dev/zero > /tmp/big || echo full
		echo >> policy.toml || echo protected`))
	if err != nil {
		t.Fatal(err)
	}
	if want := "hello 0 /app builder\nwritable\nfiltered\nfull\nprotected\n"; string(res.Stdout) != want || !slices.Contains(res.Layers, sandbox.Egress) {
		t.Errorf("got %q under %v\n%s", res.Stdout, res.Layers, res.Stderr)
	}
}

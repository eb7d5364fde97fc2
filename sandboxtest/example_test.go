package sandboxtest_test

import (
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/sandboxtest"
)

func Example() {
	_ = func(t *testing.T) { // func TestInstaller(t *testing.T)
		s := sandboxtest.Open(t, sandboxtest.New(t, sandbox.WithWorkspace(t.TempDir())))

		sandboxtest.Output(t, s, sandbox.Shell("echo 1.0 > ~/.version"))
		if got := sandboxtest.Output(t, s, sandbox.Shell("cat ~/.version")); got != "1.0\n" {
			t.Errorf("version %q", got)
		}
	}
}

package main

import (
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func TestMain(m *testing.M) {
	if os.Getenv(serveVar) != "" {
		main()
		return
	}
	m.Run()
}

func TestTheServerReadsOnlyItsDirectory(t *testing.T) {
	granted := t.TempDir()
	files := []string{granted + "/note", t.TempDir() + "/key"}
	for i, content := range []string{"hello", "s3cret"} {
		if err := os.WriteFile(files[i], []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, row := range []struct {
		policy sandbox.Option
		leaks  bool
	}{{sandbox.Disabled(), true}, {sandbox.WithReadOnly(granted), false}} {
		var out strings.Builder
		err := run(t.Context(), &out, files, row.policy)
		testbox.SkipIfUnsupported(t, err)
		if got := out.String(); err != nil || !strings.Contains(got, `"hello"`) || strings.Contains(got, "s3cret") != row.leaks {
			t.Errorf("want the note, and the key only if %v; got %v\n%s", row.leaks, err, got)
		}
	}
}

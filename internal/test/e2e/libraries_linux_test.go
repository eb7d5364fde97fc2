package e2e

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestWhatToolsWouldSilentlyReplaceIsAWarning(t *testing.T) {
	testenv.Slow(t)
	home := makeTree(t, map[string]string{"py/bin/python": printsData, "py/lib/data": "right", "Downloads/z.h": "hunter2"})
	testbox.AddFiles(t, home, map[string]string{"project/.venv/bin/python": "->" + home + "/py/bin/python"})
	becomeDeveloper(t, home)
	t.Setenv("CPATH", home+"/Downloads")
	withAndWithoutMounts(t, func(t *testing.T, opts ...sandbox.Option) {
		opts = append(opts, sandbox.WithWorkspace(home+"/project"))
		sb := newSandbox(t, opts...)
		wantNoSecret(t, sb, home)
		warnings := strings.Join(sb.Report().Warnings, "\n")
		for _, want := range []string{".venv cannot run", "grant " + home + "/py with", home + "/Downloads in CPATH"} {
			if !strings.Contains(warnings, want) {
				t.Errorf("no %q in %q", want, warnings)
			}
		}
		granted := newSandbox(t, append(opts, sandbox.WithReadOnly(home+"/py", home+"/Downloads"))...)
		wantOutput(t, granted, "righthunter2", `.venv/bin/python && cat "$CPATH/z.h"`)
		if warnings := granted.Report().Warnings; len(warnings) > 0 {
			t.Errorf("warnings after following the advice: %q", warnings)
		}
	})
}

func TestGemsInstalledInsideStayInside(t *testing.T) {
	testenv.Slow(t)
	home := makeTree(t, map[string]string{".gem/ruby/3/old": "old"})
	becomeDeveloper(t, home)
	wantOutput(t, newSandbox(t, sandbox.WithToolchains()), "old", `cd ~/.gem/ruby/3 && cp old new && rm old && cat new`)
	if hostFile(home+"/.gem/ruby/3/old") != "old" {
		t.Error("the host's gems changed")
	}
}

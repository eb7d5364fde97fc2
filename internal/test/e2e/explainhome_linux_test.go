package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestExplainSeesThroughThePrivateHome(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for _, m := range modes[:2] {
		for _, c := range []struct{ script, flags, then string }{
			{"grep old ~/.config/app/state.json", "--ro ~/.config/app", "old"},
			{"grep old ~/.apprc", "--ro ~/.apprc", "old"},
			{"mkdir -p ~/.config/app; grep old ~/.config/app/state.json", "--ro ~/.config/app", "old"},
			{"echo new >~/.config/app/state.json", "--rw ~/.config/app", "new\n"},
			{"mkdir -p ~/.config/app; echo new >>~/.config/app/state.json", "--rw ~/.config/app", "oldnew\n"},
			{"mkdir -p ~/.config/app; echo >~/.config/app/lock && cat ~/.config/app/state.json", "--rw ~/.config/app", "old"},
			// A read-only grant would break this one.
			{"test -d ~/.config/app || mkdir -p ~/.config/app; echo >~/.config/app/lock", "", "old"},
			{"cat ~/.config/none; ls ~ ~/.config; echo >~/new; cat ~/new", "", "old"},
			{"cat ~/.ssh/key", "credential", "old"},
			{"cat ~/private/f", "hidden", "old"},
			{"cat ~/project/f", "private directory", "old"},
		} {
			home := makeTree(t, map[string]string{".config/app/state.json": "old", ".apprc": "old", ".ssh/key": "", "private/f": "", "project/f": ""})
			t.Setenv("HOME", home)
			opts := append(options{sandbox.WithExplain(), sandbox.WithWorkspace(home + "/project"), sandbox.WithHidden(home + "/private")}, m.opts...)
			res := runScript(t, newSandbox(t, opts...), c.script)
			switch got := strings.ReplaceAll(advised(res), home, "~"); {
			case c.flags != "" && !strings.HasPrefix(c.flags, "--"):
				wantCause(t, res, c.flags)
			case got != c.flags || c.flags == "" && len(res.Denials) > 0:
				t.Errorf("%s: %s: got %v with flags %q", m.name, c.script, res.Denials, got)
			case c.flags != "":
				res = runScript(t, newSandbox(t, slices.Concat(opts, options{evalOption(t, res.Denials[0].Option)})...), c.script)
				if res.ExitCode != 0 || len(res.Denials) > 0 {
					t.Errorf("%s: %s, with the advice: exit %d, denials %v\n%s", m.name, c.script, res.ExitCode, res.Denials, res.Stderr)
				}
			}
			if got := hostFile(home + "/.config/app/state.json"); got != c.then {
				t.Errorf("%s: %s: the host's file has %q", m.name, c.script, got)
			}
		}
	}
}

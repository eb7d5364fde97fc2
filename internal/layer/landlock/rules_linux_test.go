package landlock

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// rulesFor returns the rights of each path. It needs no Landlock in the kernel.
func rulesFor(t *testing.T, c view.Config, further ...spec.Grant) map[string]Rights {
	t.Helper()
	policy := view.New(c)
	seen, err := policy.Look()
	if err != nil {
		t.Fatal(err)
	}
	rights := map[string]Rights{}
	for _, r := range (Files{Policy: policy, View: seen, Private: "/state"}).rules(further) {
		rights[r.Path] |= r.Rights
	}
	return rights
}

func TestRulesFollowTheView(t *testing.T) {
	work, docs, other := t.TempDir(), t.TempDir(), t.TempDir()
	s := &spec.Spec{Workspace: &spec.Workspace{Dir: work}, Grants: []spec.Grant{{Path: docs, Access: spec.ReadOnly}}}
	for name, c := range map[string]struct {
		got, want map[string]Rights
	}{
		// Mounts keep docs read-only, and the rule for the root lets it be read.
		"with mounts": {
			rulesFor(t, view.Config{Spec: s, Mounts: true}),
			map[string]Rights{"/": Read, work: Write, "/tmp": Write, "/dev/null": Device, docs: 0, "/state": 0, other: 0},
		},
		"without mounts": {
			rulesFor(t, view.Config{Spec: s}),
			map[string]Rights{"/usr": Read, work: Write, docs: Read, "/state": Write, "/": 0, "/tmp": 0, "/proc": 0, other: 0},
		},
		"further paths": {
			rulesFor(t, view.Config{Spec: s}, spec.Grant{Path: other, Access: spec.ReadWrite}, spec.Grant{Path: other + "/missing"}),
			map[string]Rights{other: Write, other + "/missing": 0},
		},
	} {
		for path, want := range c.want {
			if c.got[path] != want {
				t.Errorf("%s: %s has the rights %#x, want %#x", name, path, c.got[path], want)
			}
		}
	}
}

func TestPublicPartsLeaveOutWhatOnlyTheOwnerMayRead(t *testing.T) {
	top := t.TempDir()
	for name, mode := range map[string]fs.FileMode{"open/a": 0o644, "mixed/public": 0o644, "mixed/secret": 0o600} {
		name = path.Join(top, name)
		err := errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.Chmod(path.Dir(name), 0o755), os.WriteFile(name, nil, mode), os.Chmod(name, mode))
		if err != nil {
			t.Fatal(err)
		}
	}
	rules, whole := publicParts(top)
	got := map[string]Rights{}
	for _, r := range rules {
		got[r.Path] = r.Rights
	}
	want := map[string]Rights{top: List, top + "/open": Read, top + "/mixed": List, top + "/mixed/public": Read}
	if whole || !maps.Equal(got, want) {
		t.Errorf("got %v, whole: %v", got, whole)
	}
}

func TestOldABIsReportTheirGaps(t *testing.T) {
	for abi, want := range map[int]int{1: 7, ABITCP: 4, ABIScopes: 2, ABIUDP: 0} {
		var row spec.LayerStatus
		New(new(spec.Spec), spec.InForce{Landlock: Powers(abi)}).Describe(&row)
		if !row.Enforced || len(row.Gaps) != want {
			t.Errorf("ABI %d: %+v", abi, row)
		}
	}
}

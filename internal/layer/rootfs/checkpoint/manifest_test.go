package checkpoint

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// The file was written by version 1, and must keep opening. Never edit it.
func TestVersion1ManifestOpens(t *testing.T) {
	got, err := readManifest(filepath.Join("testdata", "version1.json"))
	if err != nil {
		t.Fatal(err)
	}
	single := ids.Ranges{{Inside: 1000, Host: 1001, Count: 1}}
	want := &manifest{
		Version: 1,
		Origin: Origin{
			Kind: Overlay, Workspace: "/home/u/caf\xe9 \"x\"", Image: "sha256:00", UID: 1000, GID: 1000,
			IDs: ids.Map{Kind: ids.Single, UIDs: single, GIDs: single},
		},
		Parts:   map[Role][]string{Layers: {"AAAAAAAAAA", "BBBBBBBBBB"}},
		Digests: map[string]string{"AAAAAAAAAA": "sha256:01", "BBBBBBBBBB": "sha256:02"},
		Sum:     got.Sum,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestPartNamesCannotLeadOutside(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, partsDir, "a,upper=/b"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, id := range []string{"../parts/.", "a,upper=/b", ""} {
		m := &manifest{Parts: map[Role][]string{Layers: {id}}}
		if _, err := newStore(dir, ids.Map{}, false, nil).load(m); err == nil {
			t.Errorf("a part named %q was opened", id)
		}
	}
}

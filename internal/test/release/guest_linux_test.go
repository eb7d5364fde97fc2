package release

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
)

// A released guest sends its workspace's changes as this stream. The stream
// identifies the original files by hash, so the host must still compute those hashes
// in the same way to detect conflicts.
func TestGuestsChanges(t *testing.T) {
	dir := t.TempDir()
	inDir := func(script string) string {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
		out, err := cmd.Output()
		must(t, err)
		return string(out)
	}
	inDir(`umask 22; mkdir dir; echo old >edit; printf x >gone; printf x >dir/file; printf same >mode; ln -s edit link; echo "host's" >both`)

	stream := strings.NewReader(read(t, "testdata/changes.stream"))
	set, err := changes.Import(t.Context(), stream, changes.Source{Lower: dir, Target: dir, Ledger: new(changes.Ledger), Temp: t.TempDir()})
	must(t, err)
	defer set.Close()
	err = set.Apply(t.Context(), changes.Options{})
	conflict, _ := errors.AsType[*changes.ConflictError](err)
	if conflict == nil || !slices.Equal(conflict.Paths, []string{"both"}) {
		t.Fatalf("got %v, want a conflict only in the file that both sides edited", err)
	}
	must(t, set.Apply(t.Context(), changes.Options{Only: []string{"dir", "edit", "empty", "gone", "link", "mode", "new"}}))

	const want = "both edit empty link mode new\nhost's\nnew\nadded\nmode\n"
	if got := inDir(`echo *; cat both edit new/file; readlink link; test -x mode`); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

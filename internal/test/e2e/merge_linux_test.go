package e2e

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func wantApplyConflict(t *testing.T, err error, paths ...string) {
	t.Helper()
	if conflict, ok := errors.AsType[*rootfs.ConflictError](err); !ok || !slices.Equal(conflict.Paths, paths) {
		t.Errorf("got %v, want a conflict in %q", err, paths)
	}
}

func TestMergeBesideAPerson(t *testing.T) {
	testenv.Heavy(t)
	s, dir := openCopyOnWrite(t, "seq 7 >f")
	s.prints("sed -i s/1/ours/ f", "")
	scriptIn(t, dir, "sed -i s/7/hosts/ f", nil)
	changes := s.changed("modified f", rootfs.Merge())
	wantApplyConflict(t, changes.Apply(t.Context()), "f")

	// The host may go on editing after Changes.
	scriptIn(t, dir, "sed -i s/5/later/ f", nil)
	patch := new(bytes.Buffer)
	it.Must(t, changes.Diff(patch, rootfs.Merge()))
	for range 2 {
		it.Must(t, changes.Apply(t.Context(), rootfs.Merge()))
		hostPrints(t, dir, "cat f", "ours 2 3 4 later 6 hosts")
	}
	if !strings.HasSuffix(patch.String(), "@@\n-1\n+ours\n 2\n 3\n 4\n") {
		t.Errorf("the patch is\n%s", patch)
	}
	s.changed("")

	// The session's next edit starts from its own version, which lacks the host's lines.
	s.prints("sed -i s/ours/again/ f", "")
	changes = s.changed("modified f")
	wantApplyConflict(t, changes.Apply(t.Context()), "f")
	it.Must(t, changes.Apply(t.Context(), rootfs.Merge()))
	hostPrints(t, dir, "cat f", "again 2 3 4 later 6 hosts")
	it.Must(t, s.Sync(t.Context()))
	s.prints("cat f", "again 2 3 4 later 6 hosts")
	s.changed("")
}

func TestMergeOfTwoForks(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, dir := openCopyOnWrite(t, "seq 5 >f")
	cp := checkpointOf(t, s.Session)
	for _, c := range []struct{ edit, want string }{{"s/1/first/", "first 2 3 4 5"}, {"s/5/second/", "first 2 3 4 second"}, {"s/1/third/", ""}} {
		fork := overlaid{forkOf(t, s.sb, cp), t, s.sb}
		fork.prints("sed -i "+c.edit+" f", "")
		err := fork.changed("modified f").Apply(t.Context(), rootfs.Merge())
		if c.want == "" {
			wantApplyConflict(t, err, "f")
			c.want = "first 2 3 4 second"
		} else {
			it.Must(t, err)
		}
		hostPrints(t, dir, "cat f", c.want)
		it.Must(t, fork.Close())
	}
}

// The session may have read the file before the host's edit, and would then undo it.
func TestMergeNeedsToKnowWhatBothBeganWith(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, otherApplies := range []bool{false, true} {
		s, dir := openCopyOnWrite(t, "seq 7 >f")
		s.prints("sed s/1/ours/ f >/tmp/draft", "")
		scriptIn(t, dir, "sed -i s/7/hosts/ f", nil)
		want := "1 2 3 4 5 6 hosts"
		if otherApplies {
			other := overlaid{openSession(t, s.sb), t, s.sb}
			other.prints("sed -i s/4/others/ f", "")
			applyAllOf(t, other.Session, "modified f")
			want = "1 2 3 others 5 6 hosts"
		}
		s.prints("cp /tmp/draft f", "")
		wantApplyConflict(t, s.changed("modified f").Apply(t.Context(), rootfs.Merge()), "f")
		hostPrints(t, dir, "cat f", want)
	}
}

func TestMergeOfAModeAndABinaryFile(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	s, dir := openCopyOnWrite(t, `printf '\0old' >f; printf '\0old' >g`)
	s.prints(`chmod 755 f; printf '\0ours' >g`, "")
	scriptIn(t, dir, `printf '\0hosts' >f; chmod 600 g`, nil)
	it.Must(t, s.changed("mode f, modified g", rootfs.Merge()).Apply(t.Context(), rootfs.Merge()))
	hostPrints(t, dir, `stat -c %a f g; cat f g | tr '\0' ' '`, "755 600 hosts ours")
}

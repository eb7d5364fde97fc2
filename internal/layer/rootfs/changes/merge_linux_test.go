package changes

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

var merging = Options{Merge: true}

const (
	original   = "1\n2\n3\n4\n5\n"
	ourEdit    = "one\n2\n3\n4\n5\n"
	hostsEdit  = "1\n2\n3\n4\nfive\n"
	mergedEdit = "one\n2\n3\n4\nfive\n"
)

// editedByBoth returns the changes to f, which the host has edited since they were taken.
func editedByBoth(t *testing.T, base, ours, hosts string) (*overlayDirs, *Set) {
	l := overlay(t, files{"f": base}, files{"f": ours, "other": "new"})
	set := l.scan()
	it.Must(t, os.Remove(l.Lower+"/f"))
	if hosts != whiteout {
		put(t, l.Lower, files{"f": hosts})
	}
	return l, set
}

func TestMergeShowsThenApplies(t *testing.T) {
	testenv.Heavy(t)
	l, set := editedByBoth(t, original, ourEdit, hostsEdit)
	conflicts(t, set.Apply(t.Context(), Options{}), "f")

	var patch bytes.Buffer
	it.Must(t, set.Diff(&patch, Options{Merge: true, Only: []string{"f"}}))
	if _, hunk, _ := strings.Cut(patch.String(), "@@\n"); hunk != "-1\n+one\n 2\n 3\n 4\n" {
		t.Errorf("the patch is\n%s", &patch)
	}
	if list := set.List(merging); len(list) != 2 || list[0].Size != int64(len(mergedEdit)) {
		t.Errorf("lists %v", list)
	}
	holds(t, l.Lower, files{"f": hostsEdit})

	it.Must(t, set.Apply(t.Context(), merging))
	holds(t, l.Lower, files{"f": mergedEdit, "other": "new"})
	lists(t, set, merging)
	lists(t, set, Options{}, "modified f", "added other")

	// Applying again does nothing, even after the host has taken the edit back.
	for _, now := range []string{mergedEdit, hostsEdit} {
		put(t, l.Lower, files{"f": now})
		it.Must(t, set.Apply(t.Context(), merging))
		holds(t, l.Lower, files{"f": now, "other": "new"})
	}
	it.Must(t, set.Close())
	if err := set.Diff(&patch, Options{}); !errors.Is(err, errClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestMergeConflictChangesNothing(t *testing.T) {
	testenv.Heavy(t)
	for name, c := range map[string][3]string{
		"the same line":          {original, ourEdit, "uno\n2\n3\n4\n5\n"},
		"binary":                 {original + "\x00", ourEdit + "\x00", hostsEdit + "\x00"},
		"made binary":            {original, ourEdit, hostsEdit + "\x00"},
		"symlinks":               {link + original, link + ourEdit, link + hostsEdit},
		"replaced by a symlink":  {original, ourEdit, link + "other"},
		"deleted by the host":    {original, ourEdit, whiteout},
		"deleted by the command": {original, whiteout, hostsEdit},
	} {
		t.Run(name, func(t *testing.T) {
			l, set := editedByBoth(t, c[0], c[1], c[2])
			before := contents(t, l.Lower)
			conflicts(t, set.Apply(t.Context(), merging), "f")
			holds(t, l.Lower, before)
		})
	}

	l := overlay(t, files{"f": original}, files{"f": ourEdit, "added": ourEdit})
	set := l.scan()
	put(t, l.Lower, files{"f": hostsEdit, "added": hostsEdit})
	conflicts(t, set.Apply(t.Context(), merging), "added")
	holds(t, l.Lower, files{"f": hostsEdit, "added": hostsEdit})
}

func TestMergeLimits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, padding := range []string{strings.Repeat("x", maxText), strings.Repeat("\n", maxLines)} {
		_, set := editedByBoth(t, original+padding, ourEdit+padding, hostsEdit+padding)
		conflicts(t, set.Apply(t.Context(), merging), "f")
	}
	// This much no longer fits in a spool's memory.
	padding := strings.Repeat("x", spoolMemory)
	l, set := editedByBoth(t, original+padding, ourEdit+padding, hostsEdit+padding)
	it.Must(t, set.Apply(t.Context(), merging))
	holds(t, l.Lower, files{"f": mergedEdit + padding, "other": "new"})
}

func TestMergeModes(t *testing.T) {
	testenv.Heavy(t)
	type file struct {
		content string
		mode    os.FileMode
	}
	for _, c := range []struct {
		base              string
		ours, hosts, want file
	}{
		{original, file{ourEdit, 0o755}, file{hostsEdit, 0o644}, file{mergedEdit, 0o755}},
		{original, file{ourEdit, 0o644}, file{hostsEdit, 0o600}, file{mergedEdit, 0o600}},
		{original, file{ourEdit, 0o755}, file{hostsEdit, 0o755}, file{mergedEdit, 0o755}},
		{original, file{ourEdit, 0o755}, file{ourEdit, 0o644}, file{ourEdit, 0o755}},
		{original, file{ourEdit, 0o755}, file{hostsEdit, 0o600}, file{}},
		{"\x00", file{"\x00", 0o755}, file{"\x00host", 0o644}, file{"\x00host", 0o755}},
		{"\x00", file{"\x00ours", 0o644}, file{"\x00", 0o600}, file{"\x00ours", 0o600}},
	} {
		l := overlay(t, files{"f": c.base}, files{"f": c.ours.content})
		it.Must(t, errors.Join(os.Chmod(l.Lower+"/f", 0o644), os.Chmod(l.Upper+"/f", c.ours.mode)))
		l.open()
		set := l.scan()
		put(t, l.Lower, files{"f": c.hosts.content})
		it.Must(t, os.Chmod(l.Lower+"/f", c.hosts.mode))
		if err := set.Apply(t.Context(), merging); c.want == (file{}) {
			conflicts(t, err, "f")
			c.want = c.hosts
		} else {
			it.Must(t, err)
		}
		info, err := os.Stat(l.Lower + "/f")
		it.Must(t, err)
		if got := (file{contents(t, l.Lower)["f"], info.Mode()}); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestMergeIntoAnotherDirectory(t *testing.T) {
	testenv.Heavy(t)
	l := overlay(t, files{"f": original}, files{"f": ourEdit})
	set := l.scan()
	for range 2 {
		other := t.TempDir()
		put(t, other, files{"f": hostsEdit})
		it.Must(t, set.Apply(t.Context(), Options{Merge: true, Into: &other}))
		holds(t, other, files{"f": mergedEdit})
	}
	holds(t, l.Lower, files{"f": original})
}

// A failed merge must not make the host's edit look like one that Apply made.
func TestMergeThatFailsKeepsTheHostsEdit(t *testing.T) {
	testenv.Heavy(t)
	for n, reached := 0, true; reached; n++ {
		l, set := editedByBoth(t, original, ourEdit, hostsEdit)
		reached, _ = failAt(n, syscall.EIO, false, func() error { return set.Apply(t.Context(), merging) })
		_ = l.scan().Apply(t.Context(), Options{}) // a conflict, or nothing to do
		if got := contents(t, l.Lower)["f"]; got != hostsEdit && got != mergedEdit {
			t.Errorf("after a failure at write %d, the host has %q", n, got)
		}
		it.Must(t, set.Apply(t.Context(), merging))
		holds(t, l.Lower, files{"f": mergedEdit, "other": "new"})
	}
}

package copyin

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
)

// mirror is a guest's copy of the directory top.
type mirror struct {
	t          *testing.T
	top, guest string
	hidden     []string
	copied     Copied
}

// pack returns an update, and the paths in it.
func (m *mirror) pack() (archive []byte, track *Tracking, names []string) {
	m.t.Helper()
	data, err := m.copied.Encode()
	track = &Tracking{Top: m.top, Now: time.Now(), After: Copied{}}
	if err == nil {
		track.Before, err = DecodeCopied(data)
	}
	changes.AwaitFileClock(track.Now)
	var out bytes.Buffer
	if err := errors.Join(err, Pack(m.t.Context(), &out, Plan{Grants: []string{m.top}, Hidden: m.hidden, Limit: 1 << 20, Tracking: track})); err != nil {
		m.t.Fatal(err)
	}
	for in := tar.NewReader(bytes.NewReader(out.Bytes())); ; {
		h, err := in.Next()
		if err != nil {
			return out.Bytes(), track, names
		}
		names = append(names, strings.TrimPrefix("/"+h.Name, m.top))
	}
}

func (m *mirror) update() (names []string) {
	m.t.Helper()
	archive, track, names := m.pack()
	if err := Update(bytes.NewReader(archive), m.guest, m.t.TempDir()); err != nil {
		m.t.Fatal(err)
	}
	m.copied = track.After
	return names
}

func run(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func (m *mirror) wantSame(after string) {
	m.t.Helper()
	const describe = `find . -printf '%p %y %m %l\n' -type f -printf '%p %n\n' -exec grep -H '' {} + | sort`
	if host, guest := run(m.t, m.top, describe), run(m.t, filepath.Join(m.guest, m.top), describe); host != guest {
		m.t.Errorf("after %s, the host has\n%s\nand the guest\n%s", after, host, guest)
	}
}

func newMirror(t *testing.T) *mirror {
	m := &mirror{t: t, guest: t.TempDir(), top: tree(t, map[string]string{"a": "a", "d/f": "one", "e/f": "two", "l": "->d", "\xff": "odd"})}
	m.update()
	return m
}

func TestUpdateFollowsTheHost(t *testing.T) {
	m := newMirror(t)
	for _, script := range []string{
		"echo b >a; mkdir -p n/m; echo new >n/m/f",
		"mv d x; mv e d; mv x e",
		"rm l; mkdir l; echo planted >l/f",
		"ln a n/link; chmod 700 n",
		"echo both >n/link",
		"rm -r n a; ln -s d n; mkdir a",
		"rm -r l a",
	} {
		run(t, m.top, script)
		m.update()
		m.wantSame(script)
	}
}

func TestUpdateSendsOnlyWhatChanged(t *testing.T) {
	m := newMirror(t)
	if names := m.update(); len(names) > 0 {
		t.Errorf("with no change: %q", names)
	}
	run(t, m.top, "echo ONE >d/f")
	if names := m.update(); !slices.Equal(names, []string{"/d/f"}) {
		t.Errorf("after one edit: %q", names)
	}
}

func TestUpdateHidesWhatIsHiddenNow(t *testing.T) {
	m := newMirror(t)
	run(t, m.top, "echo SECRET >.env; ln .env d/link")
	m.hidden = []string{m.top + "/.env", m.top + "/a", m.top + "/e"}
	if archive, _, _ := m.pack(); bytes.Contains(archive, []byte("SECRET")) {
		t.Error("the secret was sent")
	}
	m.update()
	if got := run(t, filepath.Join(m.guest, m.top), "cat .env d/link a; ls e"); got != "" {
		t.Errorf("the guest has %q", got)
	}
	m.hidden = nil
	m.update()
	m.wantSame("nothing is hidden")
}

func TestInterruptedUpdateIsFinishedByTheNext(t *testing.T) {
	for blocks := 1; blocks < 24; blocks += 4 {
		m := newMirror(t)
		run(t, m.top, "echo b >a; echo b >b; rm -r d; echo d >d; rm e/f")
		archive, track, _ := m.pack()
		staging := t.TempDir()
		_ = Update(io.LimitReader(bytes.NewReader(archive), int64(blocks)*512), m.guest, staging)
		if left, _ := os.ReadDir(staging); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
		m.copied = track.Interrupted()
		run(t, m.top, "rm b d; mkdir d")
		m.update()
		m.wantSame("an interruption")
	}
}

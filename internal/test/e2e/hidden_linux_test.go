package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// readable lists the files with content beneath the working directory.
const readable = `find . -type f -size +0 | sort | sed s/..// | xargs`

func TestHiddenPatterns(t *testing.T) {
	testenv.Slow(t)
	files := map[string]string{"work/link": "->d", "work/loop": "->.", "work/null.key": "->/dev/null"}
	const all = ".git/refs/x.key .h.key [id]/p a.key b.pem d/c.key d/e/f.key"
	for name := range strings.FieldsSeq(all) {
		files["work/"+name] = "x"
	}
	home := makeTree(t, files)
	t.Setenv("HOME", home)
	t.Chdir(home + "/work")
	for pattern, hidden := range map[string]string{
		"*.key":              ".h.key a.key d/c.key d/e/f.key",
		"./*.key":            ".h.key a.key",
		"d/**/*.key":         "d/c.key d/e/f.key",
		"d/**":               "d/c.key d/e/f.key",
		"[e]/":               "d/e/f.key",
		"{b.pem,d/e}":        "b.pem d/e/f.key",
		"{~/work/a,./d/c}.*": "a.key d/c.key",
		"~/**/?.{pem,crt}":   "b.pem",
		"../w*/d/?.key":      "d/c.key",
		"li*/c.key":          "d/c.key",
		"[id]/*":             "[id]/p d/c.key d/e/f.key",
		`\[id\]/*`:           "[id]/p",
		"[id]":               "[id]/p",
		"/workspace/*.pem":   "b.pem",
	} {
		want := slices.DeleteFunc(strings.Fields(all), func(name string) bool { return slices.Contains(strings.Fields(hidden), name) })
		sb := newSandbox(t, sandbox.WithWorkspace(".", rootfs.At("/workspace")), sandbox.WithHidden(pattern))
		if got := strings.Fields(output(t, sb, "export LC_ALL=C; "+readable)); !slices.Equal(got, want) {
			t.Errorf("%s leaves %q, want %q", pattern, got, want)
		}
	}
	for _, pattern := range []string{"[a", "{a,b", "*/../a", strings.Repeat("{a,b}", 30)} {
		if _, err := sandbox.New(sandbox.WithHidden(pattern)); err == nil || !strings.Contains(err.Error(), pattern) {
			t.Errorf("%s: %v", pattern, err)
		}
	}
}

func TestPatternsAreMatchedAtEachOpen(t *testing.T) {
	dir := makeTree(t, map[string]string{"w[1]/public.key": "x", "w1/a.key": "x", "data/deep/b.pem": "x"})
	work := dir + "/w[1]"
	var log bytes.Buffer
	sb := newSandbox(t, sandbox.WithWorkspace(work), sandbox.WithReadOnly(dir+"/w1", dir+"/data", work+"/public.key"), sandbox.WithPool(1),
		sandbox.WithHidden(work+"/**/*.key", "*.pem", "*.none"), sandbox.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	// A file whose literal name equals the pattern must not turn the pattern off.
	addFiles(t, work, map[string]string{"new/c.key": "x", "**/*.key": "x"})
	wantOutput(t, sb, "w1/a.key w[1]/public.key", `export LC_ALL=C; cd .. && `+readable)

	const warning = "hidden path *.none matches nothing"
	if report := sb.Report(); !slices.Equal(report.Warnings, []string{warning}) || !strings.Contains(report.String(), warning) {
		t.Errorf("warnings: %q", report.Warnings)
	}
	if strings.Count(log.String(), warning) != 1 {
		t.Errorf("logged: %s", &log)
	}
	if err := os.Remove(work + "/**/*.key"); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, newSandbox(t, sandbox.WithWorkspace(work), sandbox.WithHidden(work+"/**/*.key")), "", readable)
}

func TestWhatAPatternMatchesIsNoChange(t *testing.T) {
	work := makeTree(t, map[string]string{"d/": "", "a[1]": "x"})
	s := openSession(t, newSandbox(t, sandbox.WithWorkspace(work, rootfs.CopyOnWrite()), sandbox.WithHidden("*.key", work+"/../*/d/s*", work+"/a[1]")))
	output(t, s, `mkdir d/secrets && touch new.key d/new.key d/secrets/f secrets a1`)
	changes, err := s.Changes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Close()
	if list := changes.List(); len(list) != 2 || list[0].Path != "a1" || list[1].Path != "secrets" {
		t.Errorf("changes: %+v", list)
	}
	if list := changes.List(rootfs.IncludeHidden()); len(list) != 6 {
		t.Errorf("with the hidden ones: %+v", list)
	}
}

func TestPatternsWithoutNamespaces(t *testing.T) {
	newSandbox(t)
	work := makeTree(t, map[string]string{"d/a.key": "x"})
	bare := []sandbox.Option{sandbox.Without(sandbox.Namespaces), sandbox.WithWorkspace(work), sandbox.WithHidden("*.key")}
	if _, err := sandbox.New(bare...); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), work+"/d/a.key") {
		t.Errorf("got %v", err)
	}
	wantOutput(t, newSandbox(t, append(bare, sandbox.Disabled())...), "x", `cat d/a.key`)
}

func TestPatternMatchesAreBounded(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	newSandbox(t)
	work := makeTree(t, map[string]string{"f": ""})
	for i := range 10001 {
		if err := os.Link(work+"/f", fmt.Sprintf("%s/%d.key", work, i)); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := sandbox.New(sandbox.WithWorkspace(work), sandbox.WithHidden("*.key")); err == nil || !strings.Contains(err.Error(), "10000") {
		t.Errorf("got %v", err)
	}
}

func TestUnmaskedLiftsOneDefaultMask(t *testing.T) {
	home := makeTree(t, map[string]string{
		".npmrc": "1", ".netrc": "hunter2", "w/.env": "hunter2", "w/.env.test": "->.env", "w/.env.a": "2", "w/.env.b": "hunter2", "w/.git/config": "token = 3",
	})
	t.Setenv("HOME", home)
	sb := newSandbox(t, sandbox.WithWorkspace("~/w"), sandbox.WithReadOnly("~"), sandbox.WithHidden("~/w/*.b"),
		sandbox.WithUnmasked("~/.npmrc", "~/w/.env.test", "~/w/.env.a", "~/w/.env.b", "~/w/.git/config"))
	wantOutput(t, sb, "12token = 3", `cat ../.npmrc ../.netrc .env* .git/config`)
	wantRefused(t, sb, `echo >../.npmrc || echo >.git/config`)
	if _, err := sandbox.New(sandbox.WithHidden("~/x"), sandbox.WithUnmasked("~/x")); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("both hidden and unmasked: %v", err)
	}
}

func TestPatternsInAnImage(t *testing.T) {
	img, _ := pulledImage(t, v1.Config{}, []it.Entry{it.File("app/d/a.key", "x"), it.File("app/main", "x"), it.File("srv/b.pem", "x"), it.File("srv/c.key", "x")})
	s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace("/app", rootfs.InImage()), sandbox.WithHidden("*.key", "/s*/*.pem"))
	s.prints(`find /app /srv -type f -size +0`, "/app/main /srv/c.key")
	if warnings := s.sb.Report().Warnings; len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestTheWayToAGrantStaysInPlaceInAnImage(t *testing.T) {
	img, _ := pulledImage(t, v1.Config{})
	dir := makeTree(t, map[string]string{"conf": "1\n", "link": "->conf"})
	s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithReadWrite(dir+"/link"))
	wantRefused(t, s, `cd "$1" && echo 2 >new && mv new link`, dir)
	wantOutput(t, s, "1", `cd "$1" && test -f new && cat link`, dir)
}

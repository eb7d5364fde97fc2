package e2e

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
)

func TestTheWayToAGrantStaysInPlace(t *testing.T) {
	t.Setenv("TMPDIR", "/tmp") // which is private inside
	dir := makeTree(t, map[string]string{"real/conf": "1\n", "link": "->real/conf", "a/b/out/": ""})
	sb := newSandbox(t, sandbox.WithReadWrite(dir+"/link", dir+"/a/b/out"))
	for _, script := range []string{
		`sed -i s/1/2/ link`, `rm link`, `echo 2 >new && mv new link`, `sed -i s/1/2/ real/conf`,
		`mv -T real r`, `mv -T a z`, `mv -T a/b a/c`, `mv -T "$1" "$1.old"`,
	} {
		wantRefused(t, sb, `cd "$1" && `+script, dir)
	}
	output(t, sb, `cd "$1" && echo 2 >>link && echo new >a/b/out/f && touch a/own && mv a/own /tmp/own`, dir)
	if got := hostFile(dir+"/real/conf") + hostFile(dir+"/a/b/out/f"); got != "1\n2\nnew\n" {
		t.Errorf("the host has %q", got)
	}
}

func TestHomeLinksWithoutNamespaces(t *testing.T) {
	home := makeTree(t, map[string]string{"conf": "long line\n", "secret": "hunter2"})
	t.Setenv("HOME", home)
	s := openSession(t, newSandbox(t, sandbox.Without(sandbox.Namespaces), sandbox.WithReadWrite("~/conf")))
	output(t, s, `sed -i s/long.// ~/conf`)
	output(t, s, `echo more >>~/conf`)
	// The copy is made with the caller's rights, so a symlink must not choose its source.
	_, err := s.Run(t.Context(), sandbox.Shell(`ln -sf `+home+`/secret ~/conf`))
	if err == nil || !strings.Contains(err.Error(), "~/conf") {
		t.Errorf("got %v", err)
	}
	output(t, s, `echo last >>~/conf`)
	if got := hostFile(home + "/conf"); got != "line\nmore\nlast\n" {
		t.Errorf("the host has %q", got)
	}
}

package view

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

func TestScrub(t *testing.T) {
	for in, want := range map[string]string{
		"[core]\n\tbare = false\n":                                       "[core]\n\tbare = false\n",
		"\turl = https://me:hunter2@a.test/r\n":                          "\turl = https://a.test/r\n",
		"\turl = https://hunter2@a.test/r@1\n":                           "\turl = https://a.test/r@1\n",
		"\turl = https://me:p@ss@a.test\n":                               "\turl = https://a.test\n",
		"\turl = ssh://git@a.test/r\n\turl = git@a.test:r\n":             "\turl = ssh://git@a.test/r\n\turl = git@a.test:r\n",
		"[url \"https://hunter2@a.test/\"]\n\tinsteadOf = x\n":           "[url \"https://a.test/\"]\n\tinsteadOf = x\n",
		"[http]\n\textraHeader = A: \\\n hunter2\n\tversion = 2\n":       "[http]\n\tversion = 2\n",
		"[http] extraheader = hunter2\n":                                 "[http]\n",
		"[credential]\n\thelper = \"!f() { echo password=hunter2; }\"\n": "[credential]\n",
		"[branch \"pass-the-token\"]\n\tremote = origin\n":               "[branch \"pass-the-token\"]\n\tremote = origin\n",
	} {
		if got, changed := scrub([]byte(in)); string(got) != want || changed != (in != want) {
			t.Errorf("%q gave %q (changed: %v)", in, got, changed)
		}
	}
}

func TestEntries(t *testing.T) {
	const config = "; note\r\n[User]\r\n\tName = A  B # note\r\n[submodule \"x.y\"]\n path=\" a;b\\\\c \"\n flag\n"
	want := []gitdata.Setting{{Section: "user", Key: "name", Value: "A  B"}, {Section: "submodule", Key: "path", Value: ` a;b\c `}}
	if got := slices.Collect(gitdata.Settings([]byte(config))); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzGitConfig(f *testing.F) {
	f.Add("[remote \"o\"]\n\turl = https://a:b@c/d\n[http] extraheader = x\\\ny\n")
	f.Add("a \"b\" \\ ;#\n")
	f.Fuzz(func(t *testing.T, text string) {
		for range gitdata.Settings([]byte(text)) {
		}
		if got := slices.Collect(gitdata.Settings([]byte("k=" + quote(text)))); len(got) != 1 || got[0].Value != text {
			t.Errorf("quoting %q gave %q", text, got)
		}
		// A line that starts afresh loses its secret, whatever came before.
		clean, _ := scrub([]byte(strings.ReplaceAll(text, "hunter2", "") + "\n\n\turl = https://me:hunter2@a.test\n"))
		if strings.Contains(string(clean), "me:hunter2@a.test") {
			t.Errorf("the secret stayed in %q", clean)
		}
	})
}

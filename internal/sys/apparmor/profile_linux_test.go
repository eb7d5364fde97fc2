package apparmor

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func everyByte() string {
	name := []byte("/")
	for c := 1; c < 256; c++ {
		name = append(name, byte(c))
	}
	return string(name)
}

func TestPathIsData(t *testing.T) {
	shape := regexp.MustCompile(`^#.*\nabi <abi/4\.0>,\n\nprofile ([\w.-]+) ("(?:[\w/.-]|\\x[0-9a-f]{2})+") flags=\(unconfined\) \{\n  userns,\n\}\n$`)
	names := map[string]bool{}
	for _, program := range []string{
		"/usr/bin/tool", "/opt/tool", "/a b/c", "/a_b/c", "/**", "/a\" {\n}\nprofile b \"/**", "/@{HOME}/'$(x)'", `/\x41`, "/" + strings.Repeat("x", 255), everyByte(),
	} {
		p := For(program)
		m := shape.FindStringSubmatch(p.String())
		if m == nil {
			t.Errorf("%q gives\n%s", program, p)
			continue
		}
		if back, err := strconv.Unquote(m[2]); back != program {
			t.Errorf("%q reads back as %q: %v", program, back, err)
		}
		if names[m[1]] || len(m[1]) > 64 {
			t.Errorf("%q has the name %q", program, m[1])
		}
		names[m[1]] = true
	}
}

func TestInstallLineWritesTheSameProfile(t *testing.T) {
	for _, p := range []Profile{Unattached(), For(everyByte())} {
		out, err := exec.Command("sh", "-c", `sudo() { if [ "$1" = tee ]; then cat; fi; echo "$@"; }; `+p.Install()).CombinedOutput()
		_, text, _ := strings.Cut(p.String(), "\n")
		file := "/etc/apparmor.d/" + p.Name
		want := strings.Join(strings.Fields(text), " ") + "\ntee " + file + "\napparmor_parser -r " + file + "\n"
		if err != nil || string(out) != want {
			t.Errorf("got %s, want %s: %v", out, want, err)
		}
	}
}

func TestReplaceable(t *testing.T) {
	if got := Replaceable("/usr/bin/env"); got != "" {
		t.Errorf("others can write %s", got)
	}
	dir := t.TempDir()
	if err := os.Chmod(dir, 0o775); err != nil {
		t.Fatal(err)
	}
	if got := Replaceable(dir + "/program"); got != dir {
		t.Errorf("got %q, want %q", got, dir)
	}
}

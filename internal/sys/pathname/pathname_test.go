package pathname

import "testing"

func TestCut(t *testing.T) {
	for _, c := range []struct {
		name, dir, rest string
		ok              bool
	}{
		{"/a/b", "/a", "/b", true},
		{"/a", "/a", "", true},
		{"/a/b", "/a/", "/b", true},
		{"/a", "/", "/a", true},
		{"a/b", "a", "/b", true},
		{"/ab", "/a", "", false},
		{"/a", "/a/b", "", false},
		{"a", "/", "", false},
	} {
		rest, ok := Cut(c.name, c.dir)
		if ok != c.ok || ok && rest != c.rest || Within(c.name, c.dir) != c.ok {
			t.Errorf("Cut(%q, %q) = %q, %v", c.name, c.dir, rest, ok)
		}
	}
	if !Within("a/b", ".") || !Within(".", ".") {
		t.Error(`a relative name is not within "."`)
	}
}

func TestCutHome(t *testing.T) {
	for name, want := range map[string]bool{"~": true, "~/": true, "~/a": true, "~a": false, "./~": false, "": false} {
		if rest, ok := CutHome(name); ok != want || ok && "~"+rest != name {
			t.Errorf("CutHome(%q) = %q, %v", name, rest, ok)
		}
	}
}

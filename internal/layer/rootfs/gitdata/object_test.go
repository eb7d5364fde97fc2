package gitdata

import "testing"

func TestWellFormed(t *testing.T) {
	const (
		person = "A <a@example.test> 1 +0000\n"
		people = "author " + person + "committer " + person
		tag    = "object 1\ntype commit\ntag v1\n"
	)
	for _, c := range []struct {
		kind    Kind
		content string
		want    bool
	}{
		{Commit, "tree 1\n" + people, true},
		{Commit, "tree 1\nparent 2\nparent 3\n" + people + "gpgsig a\n b\n\nmessage\n\nmore", true},
		{Commit, people + "\n", false},
		{Commit, "tree 1\nauthor " + person + "\ncommitter " + person, false},
		{Commit, "tree 1\nauthor " + person + people, false},
		{Commit, "tree 1\n" + people + "unended", false},
		{Commit, "tree 1\n" + people + "a \x00\n\n", false},
		{Commit, "tree 1\n" + people + "\n\x00", false},
		{Tag, tag + "\nmessage", true},
		{Tag, tag + "tagger " + person + "\nmessage", true},
		{Tag, tag + "tagger A\n\n", false},
		{Tag, "object 1\ntype commit\ntag \n\n", false},
	} {
		if got := (Object{c.kind, []byte(c.content)}).WellFormed(); got != c.want {
			t.Errorf("%s %q: got %v", c.kind, c.content, got)
		}
	}
}

func TestValidIdentity(t *testing.T) {
	for text, want := range map[string]bool{
		"A B <a> 1700000000 -0130": true, " <> 0 +0000": true,
		"": false, "<a> 1 +0000": false, "A> <a> 1 +0000": false, "A <<a> 1 +0000": false, "A <a>> 1 +0000": false,
		"A <a>1 +0000": false, "A <a> 01 +0000": false, "A <a> 1x1 +0000": false, "A <a> 1000000000000000000 +0000": false,
		"A <a> 1 00000": false, "A <a> 1 +000": false, "A <a> 1 +0000 ": false, "A\n <a> 1 +0000": false,
	} {
		if ValidIdentity(text) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestShortNames(t *testing.T) {
	for name, want := range map[string][2]bool{
		"GI7EBA~1": {true, false}, "gi7eb~12. ": {true, false}, "gi7d29~9:x": {false, true}, "GITATT~1": {false, true},
		"g~123456": {true, true}, "gi7eba~0": {}, "gi7eba~": {}, "notes~12": {},
	} {
		if got := [2]bool{MeansGitmodules(name), MeansGitattributes(name)}; got != want {
			t.Errorf("%q: got %v, want %v", name, got, want)
		}
	}
}

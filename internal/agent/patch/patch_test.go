package patch

import (
	"fmt"
	"io/fs"
	"reflect"
	"strings"
	"testing"
)

const (
	names  = "--- a/f\n+++ b/f\n"
	source = "def a():\n    x = 1\n    return x\n\ndef b():\n    x = 1\n    return x\n"
)

func update(hunks string) string {
	return "*** Begin Patch\n*** Update File: f\n" + hunks + "*** End Patch\n"
}

// applyOne applies a patch of one file.
func applyOne(text, content string) (string, error) {
	files, err := Parse(text)
	if err != nil {
		return "", err
	}
	if len(files) != 1 {
		return "", fmt.Errorf("%d files", len(files))
	}
	result, _, err := files[0].Apply(content)
	return result, err
}

var applied = []struct{ name, content, patch, want string }{
	{"plain", "a\nb\nc\n", names + "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n", "a\nB\nc\n"},
	{"wrong numbers", "a\nb\nc\n", names + "@@ -70,9 +2,1 @@\n a\n-b\n+B\n c\n", "a\nB\nc\n"},
	{"counts too small", "a\nb\nc\n", names + "@@ -1,1 +1,1 @@\n a\n-b\n+B\n+C\n", "a\nB\nC\nc\n"},
	{"bare @@", "a\nb\nc\n", names + "@@\n-b\n+B\n@@ ... @@\n-c\n", "a\nB\n"},
	{"no @@", "a\nb\n", names + " a\n-b\n+B", "a\nB\n"},
	{"fence and prose", "a\nb\n", "Here:\n- a list\n```diff\n" + names + "@@\n-b\n+B\n```\nI did:\n- this\n", "a\nB\n"},
	{"prose after", "a\nb\n", names + "@@\n-b\n+B\n\nThat fixes it.\n", "a\nB\n"},
	{"fence as context", "```\nb\n```\n", names + "@@\n ```\n-b\n+B\n ```\n", "```\nB\n```\n"},
	{"lost spaces", "a\n\nb\nc\n", names + "@@\na\n\n-b\n+B\nc\n\n\n", "a\n\nB\nc\n"},
	{"empty line at the end fits the counts", "a\nb\n", names + "@@ -1,3 +1,3 @@\n a\n-b\n+B\n\n", "a\nB\n"},
	{"signature", "a\n", "Subject: x\n---\n f | 1\n\ndiff --git a/f b/f\n" + names + "@@ -1 +1 @@\n-a\n+b\n-- \n2.39.5\n\n", "b\n"},
	{"lines like headers", "-- a\nz\n", names + "@@\n--- a\n+++ b\n z\n", "++ b\nz\n"},
	{"out of order", "a\nb\nc\nd\n", names + "@@\n-d\n+D\n@@\n-a\n+A\n", "A\nb\nc\nD\n"},
	{"shared context", "a\nb\nc\n", names + "@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", "A\nb\nC\n"},
	{"a number chooses", "x\nx\nx\n", names + "@@ -2 +2 @@\n-x\n+y\n", "x\ny\nx\n"},
	{"a shifted number chooses", "new\na\nx\nb\nx\n", names + "@@ -1 +1 @@\n-a\n+A\n@@ -4 +4 @@\n-x\n+y\n", "new\nA\nx\nb\ny\n"},
	{"a heading chooses", source, names + "@@ -40 +40 @@ def b(\n-    x = 1\n+    x = 2\n", strings.Replace(source, "b():\n    x = 1", "b():\n    x = 2", 1)},
	{"insertion by number", "a\nb\n", names + "@@ -1,0 +2 @@\n+new\n", "a\nnew\nb\n"},
	{"trailing space", "a \nb\t\n", names + "@@\n a\n-b\n+B\n", "a \nB\n"},
	{"indentation and quotes", "\tsay \u201chi\u201d\n\tb\n", names + "@@\n say \"hi\"\n-\tb\n+\tB\n", "\tsay \u201chi\u201d\n\tB\n"},
	{"exact beats loose", " a\na\n", names + "@@\n-a\n+b\n", " a\nb\n"},

	{"mixed ends", "a\nb\r\nc\nd\r\n", names + "@@\n a\n-b\n-c\n+B\n+C\n d\n+e\n", "a\nB\r\nC\nd\r\ne\r\n"},
	{"spelt line ends", "a\r\nb\r\n", names + "@@ -1,2 +1,2 @@\n-a\r\n+a\n b\r\n", "a\nb\r\n"},
	{"adds a final newline", "a", names + "@@\n-a\n\\ No newline at end of file\n+a\n", "a\n"},
	{"drops the final newline", "a\r\n", names + "@@\n-a\n+a\n\\ Kein Zeilenumbruch\n", "a"},
	{"after a last line without an end", "a\r\nb", names + "@@\n b\n+c\n", "a\r\nb\r\nc"},
	{"other bytes", "\xff\na\n", names + "@@\n-a\n+b\n", "\xff\nb\n"},

	{"anchor", source, update("@@ def a():\n-    x = 1\n+    x = 2\n"), strings.Replace(source, "1", "2", 1)},
	{"anchor as context", source, update("@@ def a():\n def a():\n-    x = 1\n+    x = 2\n"), strings.Replace(source, "1", "2", 1)},
	{"nested anchors", "A\n f\n  x\nB\n f\n  x\nC\n f\n  x\n", update("@@ B\n@@  f\n-  x\n+  y\n"), "A\n f\n  x\nB\n f\n  y\nC\n f\n  x\n"},
	{"one anchor twice", "A\na\nb\n", update("@@ A\n-a\n@@ A\n-b\n"), "A\n"},
	{"order chooses", "x\na\nx\n", update("-a\n@@\n-x\n+y\n"), "x\ny\n"},
	{"end of file", "x\nx\n", update("@@\n-x\n+y\n*** End of File\n"), "x\ny\n"},
	{"append", "a\n", update("@@\n+b\n"), "a\nb\n"},
	{"insert at an anchor", "a\nc\n", update("@@ a\n+b\n"), "a\nb\nc\n"},
	{"here-document", "a\n", "apply_patch <<'EOF'\n  *** Begin Patch \n*** Update File: f\n\n-a\n+b\n\n  *** End Patch\nEOF\n", "b\n"},
	{"add", "", "*** Begin Patch\n*** Add File: f\n+a\n\n+b\n\n*** End Patch", "a\n\nb\n"},
}

func TestApply(t *testing.T) {
	for _, c := range applied {
		if got, err := applyOne(c.patch, c.content); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.name, got, err, c.want)
		}
	}
}

// However a patch or a file was saved, the result is the same, in the file's own form.
func TestFormsOfText(t *testing.T) {
	forms := map[string]func(string) string{
		"clean":   func(s string) string { return s },
		"CRLF":    func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"BOM":     func(s string) string { return bom + s },
		"unended": func(s string) string { return strings.TrimSuffix(s, "\n") },
	}
	for _, c := range applied {
		if strings.ContainsAny(c.content+c.patch, "\r\\") || strings.Count(c.content, "\n") < 2 {
			continue
		}
		for patchName, patchForm := range forms {
			for fileName, fileForm := range forms {
				if got, err := applyOne(patchForm(c.patch), fileForm(c.content)); got != fileForm(c.want) || err != nil {
					t.Errorf("%s, %s patch, %s file: got %q, %v", c.name, patchName, fileName, got, err)
				}
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ content, patch, want string }{
		{source, names + "@@\n-    x = 1\n+y\n", "fits 2 places, at lines 2, 6"},
		{source, names + "@@ -3 +3 @@\n-    x = 1\n+y\n", "fits 2 places"},
		{source, update("@@ def\n-    x = 1\n+y\n"), "fits 2 places"},
		{source, update("@@ def c():\n-    x = 1\n+y\n"), "fits 2 places"},
		{source, update("@@ def b():\n-def a():\n"), `not after "def b():"`},
		{source, names + "@@\n def b():\n-    x = 7\n", `line 6 differs: the file has "    x = 1", not "    x = 7"`},
		{source, names + "@@\n+y\n", "nothing says where"},
		{source, names + "@@ -2,6 +2,7 @@\n+y\n", "nothing says where"},
		{source, names + "@@ -99,0 +99 @@\n+y\n", "nothing says where"},
		{"a\nb\n", names + "@@\n-a\n-b\n@@\n-b\n+c\n", "change the same lines"},
		{"a\nb\n", names + "@@\n-a\n```\n-b\n", "outside any hunk"},
		{"", "", "names no file"},
		{"", "@@\n-a\n", "before any file name"},
		{"", names, "has no hunk"},
		{"", "--- /dev/null\n+++ /dev/null\n@@\n+a\n", "names no file"},
		{"", "--- /dev/null\n+++ b/f\n@@\n+a\nb\n", "line 5 of the patch: each line of a new file"},
		{"", "*** Begin Patch\n*** Add File: f\n+a\n", "End Patch is missing"},
		{"", "*** Begin Patch\n*** Rename File: f\n*** End Patch", "expected *** Add File"},
		{"", "*** Begin Patch\n*** Add File:\n*** End Patch", "path is missing"},
		{"", "diff --git a/f b/f\nGIT binary patch\n", "binary"},
		{"", "diff --git a/f b/f\nindex 1..2 160000\n", "submodule"},
		{"", strings.Repeat("*** Delete File: f\n", MaxFiles+1), "at most 1000 files"},
		{"", strings.Repeat("x", MaxBytes+1), "over 16 MiB"},
		{strings.Repeat("\n", MaxLines+1), names + "@@\n-a\n", "over 2000000 lines"},
		{strings.Repeat("a\n", 100_000), names + "@@\n" + strings.Repeat("-a\n", 50_000), "too often"},
	} {
		if _, err := applyOne(c.patch, c.content); err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 400 {
			t.Errorf("%.80q: got %v, want %q", c.patch, err, c.want)
		}
	}
}

func TestHeaders(t *testing.T) {
	const change = "@@ -1 +1 @@\n-a\n+b\n"
	for text, want := range map[string][]File{
		"--- d/f\n+++ d/f\n" + change:                                                    {{From: "d/f", To: "d/f"}},
		"--- f\n+++ b/f\n" + change:                                                      {{From: "f", To: "f"}},
		"--- a/f\n+++ a/f\n" + change:                                                    {{From: "a/f", To: "a/f", Others: []string{"f"}}},
		"--- a/f\n+++ b/g\n" + change:                                                    {{From: "f", To: "g"}},
		"--- f.orig\t2020-01-01 10:00\n+++ f  2020-01-01 10:00:00\n" + change:            {{From: "f", To: "f", Others: []string{"f.orig"}}},
		"--- old/f\n+++ new/f\n" + change:                                                {{From: "f", To: "f", Others: []string{"new/f", "old/f"}}},
		"diff --git i/f w/f\n--- i/f\n+++ w/f\n" + change:                                {{From: "f", To: "f"}},
		"--- /dev/null\n+++ b/a b\t\n@@\n+a\n":                                           {{To: "a b"}},
		"diff --git a/a b b/a b\nnew file mode 100755\n":                                 {{To: "a b", Mode: 0o755}},
		"diff --git \"a/\\303\\251\\n\" \"b/\\303\\251\\n\"\ndeleted file mode 100644\n": {{From: "é\n"}},
		"diff --git a/f b/g\ncopy from f\ncopy to g\n":                                   {{From: "f", To: "g", Copy: true}},
		"diff --git a/f b/f\nnew file mode 120000\n":                                     {{To: "f", Link: true, Mode: fs.ModeSymlink}},
		// Counts that are one too large must not swallow the next header.
		names + "@@ -1,2 +1,2 @@\n-a\n+b\n--- g\n+++ g\n" + change: {{From: "f", To: "f"}, {From: "g", To: "g"}},
		update("*** Move to: g\n*** Delete File: h\n"):             {{From: "f", To: "g"}, {From: "h"}},
	} {
		files, err := Parse(text)
		for i := range files {
			files[i].hunks = nil
		}
		if !reflect.DeepEqual(files, want) {
			t.Errorf("%q: got %+v, %v", text, files, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range applied {
		f.Add(c.patch, c.content)
	}
	f.Add("diff --git \"a/\\303\" b/g\nrename from f\nrename to g\nnew mode 100755\n", "")
	f.Fuzz(func(t *testing.T, text, content string) {
		files, err := Parse(text)
		for _, file := range files {
			var result string
			if result, _, err = file.Apply(content); err != nil {
				break
			}
			if file.From == "" && file.To == "" || len(result) > len(content)+2*len(text)+2 {
				t.Errorf("%+v gives %q", file, result)
			}
		}
		if err != nil && len(err.Error()) > 2500 {
			t.Errorf("a long error: %v", err)
		}
	})
}

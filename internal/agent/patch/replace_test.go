package patch

import (
	"strings"
	"testing"
)

func TestReplace(t *testing.T) {
	for _, c := range []struct {
		content, old, new string
		all               bool
		want              string
	}{
		{"a b c", "b", "x\ny", false, "a x\ny c"},
		{"a\r\nb\r\nc", "a\nb", "A\nnew\nB", false, "A\r\nnew\r\nB\r\nc"},
		{"a\r\nb", "b", "b\nc", false, "a\r\nb\r\nc"},
		{"a\r\nb\r\n", "\nb", "", false, "a\r\n"},
		{"a\nb\r\nc\n", "b", "b\nB", false, "a\nb\r\nB\r\nc\n"},
		{"a\nb\r\nc\n", "a\nb\nc\n", "new\na\nb\nc\n", false, "new\na\nb\r\nc\n"},
		{"a\nb\n", "a\r\nb", "A\r\nB", false, "A\nB\n"},
		{"a\r\nb\r\n", "\r\n", "\n", true, "a\nb\n"},
		{"a\r\nb\r\n", "a\r\nb", "A\nB", false, "A\r\nB\r\n"},
		{bom + "a\xff", "a", "b", false, bom + "b\xff"},
		{bom + "a", bom + "a", "b", false, bom + "b"},
		{"x\r\nx\n", "x", "1\n2", true, "1\r\n2\r\n1\n2\n"},
		{"aaa", "aa", "b", true, "ba"},
		{"", "", "first", false, "first"},
	} {
		if got, err := Replace(c.content, c.old, c.new, c.all, 100); got.Content != c.want || err != nil {
			t.Errorf("%q in %q: got %q, %v; want %q", c.old, c.content, got.Content, err, c.want)
		}
	}
}

func TestReplaceRefusals(t *testing.T) {
	for _, c := range []struct{ content, old, new, want string }{
		{"x\na\r\nx x\n", "x", "y", "3 times, at lines 1, 3, 3"},
		{"aaa", "aa", "b", "2 times"},
		{strings.Repeat("a", 1<<20), strings.Repeat("a", 1<<19), "b", "524289 times"},
		{"a\nif x {\n\treturn 1\n}\n", "x {\n    return 1\n}", "y", `at line 2, where line 3 differs only in whitespace: the file has "\treturn 1"`},
		{"a\ntotal := sum(items, 1)\n", "sum(items,1)", "y", "at line 2"},
		{"a\nb", "b\n", "c\n", "its last newline"},
		{"the new text, at length\n", "old", "the new text, at length", "there already, at line 1"},
		{"a\n", "zebra", "y", "nothing in the file is like it"},
		{"a", "", "b", "old_text is empty"},
		{"a", "a", "a", "the same"},
		{"a", "a", strings.Repeat("b", 2<<20), "over 1 MiB"},
	} {
		if _, err := Replace(c.content, c.old, c.new, false, 1<<20); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q in %.20q: got %v, want %q", c.old, c.content, err, c.want)
		}
	}
}

func FuzzReplace(f *testing.F) {
	f.Add("a\r\nb\nc", "a\nb", "x\ny\nz", true)
	f.Fuzz(func(t *testing.T, content, oldText, newText string, all bool) {
		got, err := Replace(content, oldText, newText, all, 1<<20)
		if oldText == "" || strings.ContainsAny(oldText+newText+toLF(content), "\r"+bom) {
			return
		}
		if err == nil && toLF(got.Content) != strings.ReplaceAll(toLF(content), oldText, newText) {
			t.Errorf("got %q", got.Content)
		}
		if err != nil && all && oldText != newText && len(content)*len(newText) < 1<<19 && strings.Contains(toLF(content), oldText) {
			t.Error(err)
		}
	})
}

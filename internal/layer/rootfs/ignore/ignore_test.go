package ignore

import (
	"slices"
	"testing"
)

func FuzzIgnoreRules(f *testing.F) {
	f.Add([]byte("*.o\n!a/**/[b-c]?\n/x/\n"), "a/b/c.o")
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		rules := Rules(nil).With("", data)
		if name != "" && len(name) < 200 && rules.Match(name, false) && !slices.ContainsFunc(rules, func(r rule) bool { return !r.negated && !r.dirsOnly }) {
			t.Error("a file is ignored without a rule for it")
		}
	})
}

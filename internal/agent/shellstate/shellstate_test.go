package shellstate

import (
	"maps"
	"testing"
)

// A command can write anything to its report and to the file.
func FuzzReport(f *testing.F) {
	f.Add("before\x00/a\n\x000022\n\x00declare -x A=\"1\"\n\x00\x00after\x00/b\n\x000022\n\x00declare -- B=$'x\\n\\''\nexport C='\n'\n\x00f () \n{ \n    :\n}\n\x00", header+"# \"k\" 1\nx\n")
	f.Add("gone\x00/a\x00", header+"# \"k\" -1\n")
	f.Fuzz(func(t *testing.T, output, old string) {
		r := ParseReport(output)
		if r.Before == nil || r.After == nil {
			return
		}
		r.After.AddFunctions(output)
		changes := r.After.Since(r.Before)
		content, err := Update([]byte(old), nil, changes)
		if err != nil {
			return
		}
		want := parseFile(old)
		maps.Copy(want, changes)
		maps.DeleteFunc(want, func(_, code string) bool { return code == "" })
		if got := parseFile(string(content)); !maps.Equal(got, want) {
			t.Errorf("the file holds %q, want %q", got, want)
		}
	})
}

package temporal

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// The manual's snippets are copies from the examples, which the compiler checks.
func TestTheManualQuotesTheExamples(t *testing.T) {
	read := func(name string) string {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	examples := squeeze(read("example_test.go"))
	snippets := regexp.MustCompile("(?ms)^```go\n(.*?)^```$").FindAllStringSubmatch(read("../../docs/temporal.md"), -1)
	if len(snippets) == 0 {
		t.Fatal("the manual has no Go snippet")
	}
	for _, m := range snippets {
		if !strings.Contains(examples, squeeze(m[1])) {
			t.Errorf("example_test.go lacks this snippet of the manual:\n%s", m[1])
		}
	}
}

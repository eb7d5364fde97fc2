package surface

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The page names a package by its directory, and may leave out the leading "internal/".
func TestArchitectureNamesEveryPackage(t *testing.T) {
	page, err := os.ReadFile(root + "/docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	named := map[string]bool{".": true}
	for _, word := range regexp.MustCompile(`[\w/-]+`).FindAllString(string(page), -1) {
		named[strings.Trim(word, "/")] = true
	}
	for _, pkg := range slices.Sorted(maps.Keys(readImports(t))) {
		if within(pkg, "contrib") && strings.Count(pkg, "/") > 1 {
			continue // a module under contrib is named once, by its top directory
		}
		if !named[pkg] && !named[strings.TrimPrefix(pkg, "internal/")] {
			t.Errorf("docs/architecture.md does not name %s", pkg)
		}
	}
}

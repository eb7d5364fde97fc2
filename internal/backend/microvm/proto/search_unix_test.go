//go:build unix

package proto

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/agent/search"
)

func TestEveryGuestRewritesAndSearches(t *testing.T) {
	for _, version := range []int{FirstVersion, Version} {
		c, ctx := open(t), t.Context()
		c.version = version
		err := errors.Join(
			c.WriteFile(ctx, "d/f", strings.NewReader("a much longer old text\n"), 0o644),
			c.WriteFile(ctx, "d/g", strings.NewReader("new"), 0o644),
			c.WriteFile(ctx, ".gitignore", strings.NewReader("g"), 0o644),
			c.Rewrite(ctx, "d/f", []byte("a\nnew\n")),
		)
		found, errSearch := c.Search(ctx, search.Query{Path: "d", Pattern: "new|text", Bytes: 1000})
		want := []search.Hit{{Path: "f", Line: 2, Content: "new"}}
		if err != nil || errSearch != nil || !slices.Equal(found.Hits, want) || found.Ignored != 1 {
			t.Errorf("protocol %d: got %+v, %v, %v", version, found, err, errSearch)
		}
	}
}

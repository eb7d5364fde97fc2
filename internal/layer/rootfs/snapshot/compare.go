package snapshot

import (
	"cmp"
	"context"
	"maps"
	"path"
	"path/filepath"
	"slices"
)

// Difference is a path whose type, mode or content differs between two stacks.
type Difference struct {
	Name    string
	Was, Is Entry
}

// Compare lists the differences between the stacks of two lists of parts, each oldest first. It
// leaves out what a removed directory held, and a new directory that holds anything.
func Compare(ctx context.Context, from, to []string) ([]Difference, error) {
	shared := 0
	for shared < min(len(from), len(to)) && from[shared] == to[shared] {
		shared++
	}
	// read lays parts over entries, at the paths that wanted accepts.
	read := func(entries map[string]Entry, dirs []string, wanted func(string) bool) error {
		for _, dir := range dirs {
			x, err := readIndex(filepath.Join(dir, indexName))
			if err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
			for _, r := range x.records {
				if wanted(r.Path) {
					entries[r.Path] = r.Entry
				}
			}
		}
		return nil
	}
	all := func(string) bool { return true }
	older, newer, common := map[string]Entry{}, map[string]Entry{}, map[string]Entry{}
	if err := cmp.Or(read(older, from[shared:], all), read(newer, to[shared:], all)); err != nil || len(older)+len(newer) == 0 {
		return nil, err
	}
	touched := maps.Clone(older)
	maps.Copy(touched, newer)
	err := read(common, from[:shared], func(name string) bool {
		_, ok := touched[name]
		return ok
	})
	if err != nil {
		return nil, err
	}
	was, is := maps.Clone(common), common
	maps.Copy(was, older)
	maps.Copy(is, newer)
	filled := map[string]bool{}
	for name := range touched {
		filled[path.Dir(name)] = filled[path.Dir(name)] || is[name].Exists()
	}
	var list []Difference
	for _, name := range slices.Sorted(maps.Keys(touched)) {
		d, parent := Difference{name, was[name], is[name]}, path.Dir(name)
		if d.Was.State != d.Is.State && (!was[parent].IsDir() || is[parent].IsDir()) && (d.Was.IsDir() || !filled[name]) {
			list = append(list, d)
		}
	}
	return list, nil
}

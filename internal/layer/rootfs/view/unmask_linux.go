package view

import (
	"fmt"
	"path"
)

// findUnmasked resolves the paths in Unmasked. It does not follow a symlink in the last
// component, because a command could have pointed that at another secret.
func (b *builder) findUnmasked() error {
	for _, p := range b.Unmasked {
		dir, err := b.resolve(path.Dir(b.hostPath(p)))
		if err != nil {
			return fmt.Errorf("unmasked path: %w", err)
		}
		if l := b.planted(dir.links); l != nil {
			return fmt.Errorf("%s leads through the symlink %s, which a command could have planted; unmask its target instead", p, l.Path)
		}
		b.unmasked[path.Join(dir.path, path.Base(p))] = true
	}
	return nil
}

// isUnmasked reports whether the caller has lifted the default mask from f, by naming
// either the file itself or name, the symlink that led to it.
func (b *builder) isUnmasked(name string, f found) bool {
	if len(b.unmasked) == 0 {
		return false
	}
	dir, _ := b.resolve(path.Dir(name))
	return b.unmasked[f.path] || b.unmasked[path.Join(dir.path, path.Base(name))]
}

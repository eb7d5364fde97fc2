package view

import (
	"fmt"
	"path"
)

// findUnmasked does not follow a path's last name, which a command could have
// turned into a symlink to another secret.
func (b *builder) findUnmasked() error {
	for _, p := range b.Unmasked {
		dir, err := resolve(path.Dir(b.hostPath(p)))
		if err != nil {
			return fmt.Errorf("unmasked path: %w", err)
		}
		if l := b.planted(dir.links); l != nil {
			return fmt.Errorf("%s leads through the link %s, which a command could have planted; unmask its target instead", p, l.Path)
		}
		b.unmasked[path.Join(dir.path, path.Base(p))] = true
	}
	return nil
}

// isUnmasked reports whether the caller has lifted the default mask from a file,
// by its own name or by that of the symlink that the mask goes by.
func (b *builder) isUnmasked(name string, f found) bool {
	if len(b.unmasked) == 0 {
		return false
	}
	dir, _ := resolve(path.Dir(name))
	return b.unmasked[f.path] || b.unmasked[path.Join(dir.path, path.Base(name))]
}

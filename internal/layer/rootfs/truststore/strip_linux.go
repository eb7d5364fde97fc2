package truststore

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
)

// Strip takes every gateway's authority out of the stores in one layer, to which nobody else
// may be writing. It passes over what the caller may not change.
func Strip(layer string) {
	root, err := os.OpenRoot(cmp.Or(layer, "/"))
	if err != nil {
		return
	}
	defer root.Close()
	for _, top := range slices.Concat(generatedDirs, []string{localAnchors}, Stack{layer}.jdkStores()) {
		if info, err := root.Lstat(top[1:]); err != nil || info.Mode()&fs.ModeSymlink != 0 {
			continue
		}
		_ = fs.WalkDir(root.FS(), top[1:], func(name string, e fs.DirEntry, err error) error {
			if err == nil {
				stripEntry(root, name, e)
			}
			return nil
		})
	}
}

func stripEntry(root *os.Root, name string, e fs.DirEntry) {
	if e.Type() == fs.ModeSymlink {
		if target, _ := root.Readlink(name); IsOwnLink(target) {
			_ = root.Remove(name)
		}
		return
	}
	if info, err := e.Info(); err != nil || !info.Mode().IsRegular() || info.Size() > MaxStore {
		return
	}
	store, _ := root.ReadFile(name)
	clean, changed := Clean(store)
	if changed && (len(clean) > 0 || root.Remove(name) != nil) {
		_ = rewrite(root, name, clean)
	}
}

// Write puts a file from Find into a layer itself, to which nobody else may be writing.
func Write(layer string, f File) error {
	root, err := os.OpenRoot(cmp.Or(layer, "/"))
	if err != nil {
		return err
	}
	defer root.Close()
	switch name := f.Path[1:]; {
	case f.Mode.IsDir():
		return root.MkdirAll(name, f.Mode.Perm())
	case f.New:
		return root.WriteFile(name, f.Content, f.Mode.Perm())
	default:
		return rewrite(root, name, f.Content)
	}
}

// rewrite replaces the content of a file that may be read-only, as Red Hat's stores are.
func rewrite(root *os.Root, name string, content []byte) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	if err := root.Chmod(name, info.Mode()|0o200); err != nil {
		return err
	}
	return cmp.Or(root.WriteFile(name, content, 0), root.Chmod(name, info.Mode()))
}

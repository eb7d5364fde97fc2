package truststore

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// maxTotal bounds the files of one Find, which an image's author could otherwise choose.
const maxTotal = 8 << 20

// File is a file to show in a sandbox, or a directory above one.
type File struct {
	Path     string // with symlinks resolved
	Content  []byte
	Mode     fs.FileMode
	UID, GID uint32 // on disk, unless New
	// New says that the stack has nothing at Path. Otherwise Layer is the top one that has.
	New   bool
	Layer string
}

// Find returns the files that make the stack's stores trust roots too, which are in DER, and
// the directories above those files, parents first. writable says that commands can install
// and rebuild the stores, as in an image. There a bundle is made if there is none.
func Find(s Stack, roots [][]byte, writable bool) []File {
	if len(roots) == 0 {
		return nil
	}
	f := finder{stack: s, roots: roots, files: map[string]File{}}
	for _, name := range bundles {
		f.extend(name, extendPEM)
	}
	if bundle, ok := s.resolve(bundles[0]); ok && writable && len(f.files) == 0 && bundle.info == nil {
		f.add(bundle, PEM(roots...))
	}
	for _, name := range slices.Concat(javaStores, s.jdkStores()) {
		f.extend(name, extendJava)
	}
	for _, dir := range f.dirs(hashedDirs) {
		f.addHashed(dir)
	}
	anchors := f.dirs(anchorDirs)
	if local, ok := s.resolve(localAnchors); ok && writable && len(anchors) == 0 && (local.info == nil || local.isDir()) {
		anchors = append(anchors, local)
	}
	for _, dir := range anchors {
		for i, der := range roots {
			f.add(dir.child(fmt.Sprintf("%s-%d.crt", ownName, i)), PEM(der))
		}
	}
	var list []File
	for _, name := range slices.Sorted(maps.Keys(f.files)) {
		list = append(list, f.files[name])
	}
	return list
}

// Trusted returns the roots that a stack's first bundle holds, and those that its JDKs trust,
// with repeats.
func Trusted(s Stack) (system, java [][]byte) {
	seen, size := map[string]bool{}, 0
	read := func(name string) []byte {
		e, ok := s.resolve(name)
		if !ok || seen[e.path] || size > maxTotal {
			return nil
		}
		store, _ := e.read()
		seen[e.path], size = true, size+len(store)
		return store
	}
	for _, name := range bundles {
		if system = Certificates(read(name)); len(system) > 0 {
			break
		}
	}
	for _, name := range slices.Concat(javaStores, s.jdkStores()) {
		java = append(java, javaRoots(read(name))...)
	}
	return system, java
}

type finder struct {
	stack Stack
	roots [][]byte
	files map[string]File
	size  int
}

// extend adds a store that exists, once, however many names lead to it.
func (f *finder) extend(name string, with func(store []byte, roots [][]byte) []byte) {
	e, ok := f.stack.resolve(name)
	if _, done := f.files[e.path]; done || !ok || f.size > maxTotal {
		return
	}
	if store, ok := e.read(); ok {
		if extended := with(store, f.roots); extended != nil {
			f.add(e, extended)
		}
	}
}

// dirs returns the distinct directories that exist, or that will.
func (f *finder) dirs(names []string) (dirs []entry) {
	for _, name := range names {
		dir, ok := f.stack.resolve(name)
		if ok && (dir.isDir() || f.files[dir.path].Mode.IsDir()) && !slices.ContainsFunc(dirs, func(e entry) bool { return e.path == dir.path }) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// addHashed gives each root the first free number after its hash.
func (f *finder) addHashed(dir entry) {
	for _, der := range f.roots {
		hash, err := subjectHash(der)
		for n := 0; err == nil && n < 100; n++ {
			e := dir.child(fmt.Sprintf("%s.%d", hash, n))
			if _, taken := f.files[e.path]; !taken && e.info == nil {
				f.add(e, PEM(der))
				break
			}
		}
	}
}

func (f *finder) add(e entry, content []byte) {
	if len(e.parents) == 0 || e.info != nil && !e.info.Mode().IsRegular() {
		return
	}
	for _, dir := range e.parents[1:] {
		f.files[dir.path] = dir.file(fs.ModeDir|0o755, nil)
	}
	f.files[e.path] = e.file(0o644, content)
	f.size += len(content)
}

// file describes e as it is, or with mode if it does not exist.
func (e entry) file(mode fs.FileMode, content []byte) File {
	if e.info == nil {
		return File{Path: e.path, Content: content, Mode: mode, New: true}
	}
	uid, gid := owner.Of(e.info)
	return File{Path: e.path, Content: content, Mode: e.info.Mode(), UID: uid, GID: gid, Layer: e.layers[0]}
}

package toolchain

import (
	"io/fs"
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Withheld is a file that a script on PATH sources, and that may hold credentials.
type Withheld struct {
	Path string
	// InHome is its name beneath HOME, if the script looks for it there.
	InHome string
}

// source follows a file that the script sources, if that is a library of functions.
func (w *wrapper) source(value string) {
	if strings.Contains(value, unknown) {
		return
	}
	r := w.resolve(w.onHost(value))
	if !r.isFile() || !w.trusted(r) || within(r.path, w.System) {
		return
	}
	if script, ok := w.shellLibrary(r); ok && w.showFile(r.path) {
		w.keepLinks(r)
		w.keepHomePath(value, r)
		w.followWrapper(r, script)
		return
	}
	w.keepLinks(r)
	inHome, _ := strings.CutPrefix(value, home+"/")
	if inHome == value || !fs.ValidPath(inHome) {
		inHome = ""
	}
	w.Withheld = append(w.Withheld, Withheld{r.path, inHome})
}

// shellLibrary returns the text of a file that defines functions, and reports whether it is one.
// A dotfile, or a file that only sets variables, holds settings, and so perhaps credentials.
func (f *finder) shellLibrary(r *route) (string, bool) {
	script := string(f.read(r, maxWrapper))
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil || len(script) == maxWrapper || isSecretName(path.Base(r.path)) || r.mode&0o044 == 0 {
		return "", false
	}
	defines := false
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.FuncDecl:
			defines = true
		case *syntax.Assign:
			// A variable in capitals is usually exported, and so meant for some service.
			if node.Name != nil && node.Value != nil && isSecretName(node.Name.Value) && node.Name.Value == strings.ToUpper(node.Name.Value) {
				return "", false
			}
		}
	}
	return script, defines && !strings.HasPrefix(path.Base(r.path), ".")
}

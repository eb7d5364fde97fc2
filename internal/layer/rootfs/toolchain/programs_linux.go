package toolchain

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// searchPath follows every program in every directory of a PATH.
func (f *finder) searchPath(list string) {
	searched := map[string]bool{}
	first := map[string]*Program{}
	for dir := range strings.SplitSeq(list, ":") {
		if rest, ok := pathname.CutHome(dir); ok { // bash expands it when it searches
			dir = f.home + rest
		}
		entry := Entry{Dir: dir}
		r := f.resolve(dir)
		if r.isDir() && !isWindows(r.path) {
			f.keepLinks(r)
			if !searched[r.path] {
				searched[r.path] = true
				entry.Programs = f.searchDir(dir, first)
			}
		}
		for i := range entry.Programs {
			first[entry.Programs[i].Name] = &entry.Programs[i]
		}
		f.Path = append(f.Path, entry)
	}
}

// isWindows recognises a drive under WSL, which puts many of its directories on PATH. They are
// slow to read, and their programs cannot run in a sandbox.
func isWindows(dir string) bool {
	var fs unix.Statfs_t
	onDrive := strings.HasPrefix(dir, "/mnt/") && strings.IndexByte(dir[len("/mnt/"):]+"/", '/') == 1
	return onDrive && unix.Statfs(dir, &fs) == nil && fs.Type == unix.V9FS_MAGIC
}

// searchDir follows a directory's programs, and returns those for an Entry. first holds the
// ones that earlier directories returned.
func (f *finder) searchDir(dir string, first map[string]*Program) (programs []Program) {
	r := f.resolve(dir)
	if f.trusted(r) {
		f.showPathDir(r.path)
	}
	packaged := f.packaged(r.path)
	for _, e := range list(r.path) {
		name := e.Name()
		if earlier := first[name]; earlier != nil {
			earlier.Shadows = earlier.Shadows || f.resolve(dir+"/"+name).path != earlier.Needs[0]
		}
		if packaged && e.Type() != fs.ModeSymlink {
			f.tools[name] = true
			continue
		}
		program := f.resolve(dir + "/" + name)
		if !program.isProgram() {
			continue
		}
		needs := f.follow(program)
		if !f.tools[name] && len(needs) > 0 {
			programs = append(programs, Program{Name: name, Needs: needs})
		}
		f.tools[name] = true
	}
	return programs
}

// list returns a directory's entries in no order, or none if it cannot be read.
func list(dir string) []fs.DirEntry {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(0)
	return entries
}

// packaged reports whether a path belongs to the distribution, whose programs need only the
// system's directories.
func (f *finder) packaged(name string) bool {
	return within(name, f.System) && !pathname.Within(name, "/usr/local")
}

// follow shows a program with all that it needs, and returns the files for Program.Needs. Of a
// program that a command could have planted, it shows nothing.
func (f *finder) follow(r *route) []string {
	f.keepLinks(r)
	if !f.planted(r) {
		// A Python environment is found only by a symlink in it to the real interpreter.
		for _, hop := range r.hops {
			f.showAround(path.Dir(hop))
		}
	}
	if f.packaged(r.path) && (len(r.links) == 0 || within(r.links[0].path, f.System)) {
		return nil
	}
	if !f.trusted(r) {
		if interpreter := f.resolve(shebang(f.read(r, maxShebang))); interpreter.isProgram() {
			return []string{r.path, interpreter.path}
		}
		return []string{r.path}
	}
	if needs, ok := f.needs[r.path]; ok {
		return needs
	}
	f.needs[r.path] = []string{r.path}
	if f.packaged(r.path) || !f.showProgram(r.path) {
		return f.needs[r.path]
	}
	if interpreter := f.resolve(f.inspect(r)); interpreter.isProgram() {
		f.needs[r.path] = append(f.needs[r.path], f.follow(interpreter)...)
	}
	return f.needs[r.path]
}

// inspect follows what a program's content names, and returns its interpreter or loader.
func (f *finder) inspect(r *route) string {
	fd := open(r)
	if fd < 0 {
		return ""
	}
	defer unix.Close(fd)
	head := readAt(fd, f.buffer[:headSize], 0)
	if file, ok := readELF(fd, head); ok {
		f.followLibraries(r, file, nil)
		return file.loader
	}
	interpreter := shebang(head)
	if isShell(head) {
		if len(head) == headSize {
			head = readAt(fd, f.buffer, 0)
		}
		if len(head) < maxWrapper {
			f.followWrapper(r, string(head))
		}
	}
	return interpreter
}

const (
	headSize   = 4096
	maxShebang = 256 // the kernel's
)

// shebangWords returns the words of a script's first line.
func shebangWords(head []byte) []string {
	line, ok := bytes.CutPrefix(head[:min(len(head), maxShebang)], []byte("#!"))
	if !ok {
		return nil
	}
	line, _, _ = bytes.Cut(line, []byte("\n"))
	return strings.Fields(string(line))
}

// shebang returns a script's interpreter. If env looks that up, PATH leads to it anyway.
func shebang(head []byte) string {
	words := shebangWords(head)
	if len(words) == 0 {
		return ""
	}
	for _, word := range words[1:] {
		if path.Base(words[0]) == "env" && path.IsAbs(word) {
			return word
		}
	}
	return words[0]
}

func isShell(head []byte) bool {
	for _, word := range shebangWords(head) {
		switch path.Base(word) {
		case "sh", "bash", "dash", "ash", "ksh", "zsh":
			return true
		}
	}
	return false
}

package toolchain

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const elfMagic = elf.ELFMAG

// elfFile is what the dynamic loader takes from a program or a library.
type elfFile struct {
	loader string
	// needed is filled in only for a file that has a runPath, or for a library.
	needed  []string
	runPath []string
}

// readELF reads a 64-bit little-endian file, of which head is the start. elf.NewFile would read
// every section header, which takes ten times as long and which the loader never does.
func readELF(fd int, head []byte) (file elfFile, ok bool) {
	const headerSize, segmentSize, maxDynamic = 64, 56, 8192
	word := binary.LittleEndian.Uint64
	if len(head) < headerSize || string(head[:4]) != elfMagic ||
		elf.Class(head[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(head[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return file, false
	}
	at := func(offset uint64, size int) []byte {
		if offset < uint64(len(head)) && size <= len(head[offset:]) {
			return head[offset:][:size]
		}
		return readAt(fd, make([]byte, size), offset)
	}
	text := func(offset uint64, limit int) string {
		s, _, _ := bytes.Cut(at(offset, limit), []byte{0})
		return string(s)
	}

	var loads [][3]uint64 // offset, address, size
	var dynamic []byte
	count := min(256, int(binary.LittleEndian.Uint16(head[56:])))
	for s := at(word(head[32:]), count*segmentSize); len(s) >= segmentSize; s = s[segmentSize:] {
		offset, address, size := word(s[8:]), word(s[16:]), word(s[32:])
		switch elf.ProgType(binary.LittleEndian.Uint32(s)) {
		case elf.PT_LOAD:
			loads = append(loads, [3]uint64{offset, address, size})
		case elf.PT_INTERP:
			file.loader = text(offset, int(min(size, unix.PathMax)))
		case elf.PT_DYNAMIC:
			dynamic = at(offset, int(min(size, maxDynamic)))
		}
	}

	var table uint64
	var needed, runPaths []uint64
	for ; len(dynamic) >= 16; dynamic = dynamic[16:] {
		switch value := word(dynamic[8:]); elf.DynTag(word(dynamic)) {
		case elf.DT_NEEDED:
			needed = append(needed, value)
		case elf.DT_RPATH, elf.DT_RUNPATH:
			runPaths = append(runPaths, value)
		case elf.DT_STRTAB:
			for _, l := range loads {
				if value-l[1] < l[2] {
					table = value - l[1] + l[0]
				}
			}
		}
	}
	for _, offset := range runPaths {
		file.runPath = append(file.runPath, strings.Split(text(table+offset, maxRunPath), ":")...)
	}
	if len(runPaths) > 0 || file.loader == "" {
		for _, offset := range needed {
			file.needed = append(file.needed, text(table+offset, unix.NAME_MAX))
		}
	}
	return file, true
}

// maxRunPath has room for one directory for each of a hundred dependencies.
const maxRunPath = 16 << 10

// followLibraries shows the libraries that the loader would find through a file's run path, or
// through those of the files that load it.
func (f *finder) followLibraries(r *route, file elfFile, inherited []string) {
	origin := strings.NewReplacer("$ORIGIN", path.Dir(r.path), "${ORIGIN}", path.Dir(r.path))
	var dirs []string
	for _, dir := range file.runPath {
		dirs = append(dirs, origin.Replace(dir))
	}
	dirs = append(dirs, inherited...)
	for _, name := range file.needed {
		for _, dir := range dirs {
			if library := f.resolve(relativeTo(dir, name)); library.isFile() {
				f.followLibrary(library, dirs)
				break
			}
		}
	}
}

func (f *finder) followLibrary(r *route, inherited []string) {
	if !f.trusted(r) {
		return
	}
	f.keepLinks(r)
	if _, seen := f.needs[r.path]; seen || f.packaged(r.path) {
		return
	}
	f.needs[r.path] = []string{r.path}
	fd := open(r)
	if fd < 0 {
		return
	}
	file, ok := readELF(fd, readAt(fd, make([]byte, headSize), 0))
	unix.Close(fd)
	if !ok {
		return
	}
	// A library may load its neighbours. A build directory has more than libraries, though.
	if dir := path.Dir(r.path); f.cover(dir) == "" && strings.HasPrefix(path.Base(dir), "lib") {
		f.showDir(dir)
	}
	f.showFile(r.path)
	f.followLibraries(r, file, inherited)
}

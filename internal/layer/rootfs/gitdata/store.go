package gitdata

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"encoding/hex"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
)

const (
	// MaxBlob bounds a blob, and each object that it is built from.
	MaxBlob = 4 << 20
	// maxDirectories bounds a repository's object directory and its alternates.
	maxDirectories = 8
	maxPackFiles   = 10000
	// stepCost is what a Budget pays for opening a file or following a delta.
	stepCost = 4 << 10
)

// Budget is how many more bytes may be read or produced. Several stores can share one.
type Budget int64

// Spend takes n bytes from the budget. If fewer are left, it takes none and returns
// false.
func (b *Budget) Spend(n int64) bool {
	if n < 0 || n > int64(*b) {
		return false
	}
	*b -= Budget(n)
	return true
}

// Store is a repository's objects.
type Store struct {
	Dir    string // the objects directory
	Format Format
	Budget *Budget
	// MaxSize bounds an object, and each that it is built from. 0 means MaxBlob.
	MaxSize uint64
	// Open decides which files and directories may be read. A repository can name
	// any path, by a symlink or as an alternate.
	Open func(name string) (*os.File, error)
}

// Blob returns the content that has this id, loose or packed. It returns false
// if the store does not hold that within the limits.
func (s *Store) Blob(id []byte) ([]byte, bool) {
	dirs := []string{s.Dir}
	for i := 0; i < len(dirs) && i < maxDirectories; i++ {
		if content, ok := s.loose(dirs[i], id); ok && s.hasID(content, id) {
			return content, true
		}
		for _, pack := range s.packs(dirs[i]) {
			if content, ok := s.packed(pack, id); ok && s.hasID(content, id) {
				return content, true
			}
		}
		dirs = append(dirs, s.alternates(dirs[i])...)
	}
	return nil, false
}

func (s *Store) hasID(content, id []byte) bool {
	return s.Format.IDOf(Object{Blob, content}) == ID(id)
}

func (s *Store) open(name string) (*os.File, bool) {
	if !s.Budget.Spend(stepCost) {
		return nil, false
	}
	f, err := s.Open(name)
	return f, err == nil
}

func (s *Store) loose(dir string, id []byte) ([]byte, bool) {
	name := hex.EncodeToString(id)
	f, ok := s.open(dir + "/" + name[:2] + "/" + name[2:])
	if !ok {
		return nil, false
	}
	defer f.Close()
	object, ok := s.readLoose(f)
	return object.Content, ok && object.Kind == Blob
}

// looseHeader reads the start of a loose object, and returns a reader of the rest.
func (s *Store) looseHeader(file io.Reader) (kind Kind, size uint64, content io.Reader, ok bool) {
	inflated, ok := s.inflate(file)
	if !ok {
		return 0, 0, nil, false
	}
	header, err := inflated.ReadSlice(0)
	if err != nil {
		return 0, 0, nil, false
	}
	name, digits, _ := strings.Cut(string(header[:len(header)-1]), " ")
	kind = kindNamed(name)
	size, err = strconv.ParseUint(digits, 10, 64)
	return kind, size, inflated, kind != 0 && err == nil
}

// inflate decompresses r. It charges the compressed input to the budget too, because a
// zlib stream can hold any number of blocks that produce no output.
func (s *Store) inflate(r io.Reader) (*bufio.Reader, bool) {
	z, err := zlib.NewReader(charged{r, s.Budget})
	if err != nil {
		return nil, false
	}
	return bufio.NewReader(z), true
}

type charged struct {
	io.Reader
	budget *Budget
}

func (c charged) Read(p []byte) (int, error) {
	if !c.budget.Spend(int64(len(p))) {
		return 0, io.ErrUnexpectedEOF
	}
	return c.Reader.Read(p)
}

// admit charges an object's stated size to the budget, and reports whether it is within
// the limits.
func (s *Store) admit(size uint64) bool { return size <= s.maxSize() && s.Budget.Spend(int64(size)) }

func (s *Store) maxSize() uint64 { return cmp.Or(s.MaxSize, MaxBlob) }

func (s *Store) read(r io.Reader, size uint64) ([]byte, bool) {
	if !s.admit(size) {
		return nil, false
	}
	content := make([]byte, size)
	_, err := io.ReadFull(r, content)
	return content, err == nil
}

// packs lists the packs in an objects directory, without their extensions.
func (s *Store) packs(dir string) (packs []string) {
	f, ok := s.open(dir + "/pack")
	if !ok {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(maxPackFiles)
	for _, name := range names {
		if !s.Budget.Spend(int64(len(name))) {
			continue
		}
		if pack, ok := strings.CutSuffix(name, ".idx"); ok {
			packs = append(packs, dir+"/pack/"+pack)
		}
	}
	return packs
}

// alternates lists the object directories that dir borrows from.
func (s *Store) alternates(dir string) (dirs []string) {
	f, ok := s.open(dir + "/info/alternates")
	if !ok {
		return nil
	}
	defer f.Close()
	for lines := bufio.NewScanner(io.LimitReader(f, maxDirectories*maxName)); lines.Scan(); {
		switch line := lines.Text(); {
		case line == "" || line[0] == '#':
		case path.IsAbs(line):
			dirs = append(dirs, line)
		default:
			dirs = append(dirs, dir+"/"+line)
		}
	}
	return dirs
}

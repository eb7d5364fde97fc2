package changes

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// Diff writes the chosen changes as a patch in git's format. That format cannot express
// directories, mode bits other than the owner's execute bit, or paths in .git.
func (s *Set) Diff(w io.Writer, o Options) error {
	if err := o.validate(); err != nil {
		return err
	}
	o.Git = false
	s, release, err := s.preview(o)
	if err != nil {
		return err
	}
	defer release()
	out := bufio.NewWriter(w)
	for i, chosen := range s.choose(o) {
		if !chosen {
			continue
		}
		e := &s.entries[i]
		before, after := blobOrNone(e.old), blobOrNone(e.new)
		if o.FromBase && e.stale && e.base.held {
			before = blobOrNone(e.base)
		}
		if before.exists() && after.exists() && before.isLink() != after.isLink() {
			if err := s.patch(out, e.path, before, version{}); err != nil {
				return err
			}
			before = version{}
		}
		if err := s.patch(out, e.path, before, after); err != nil {
			return err
		}
	}
	return out.Flush()
}

// blobOrNone gives a file the mode that git would record.
func blobOrNone(v version) version {
	switch {
	case !v.isBlob():
		return version{}
	case v.isLink():
		v.mode = typeLink
	case v.mode&0o100 != 0:
		v.mode = typeFile | 0o755
	default:
		v.mode = typeFile | 0o644
	}
	return v
}

// patch writes the diff of one path. Write errors are left for w.Flush to report.
func (s *Set) patch(w *bufio.Writer, name string, before, after version) error {
	if before.identity == after.identity {
		return nil
	}
	from, to := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(w, "diff --git %s %s\n", from, to)
	mode := ""
	switch {
	case !before.exists():
		fmt.Fprintf(w, "new file mode %o\n", after.mode)
		from = "/dev/null"
	case !after.exists():
		fmt.Fprintf(w, "deleted file mode %o\n", before.mode)
		to = "/dev/null"
	case before.mode != after.mode:
		fmt.Fprintf(w, "old mode %o\nnew mode %o\n", before.mode, after.mode)
	default:
		mode = fmt.Sprintf(" %o", after.mode)
	}
	if before.sameContent(after.identity) {
		return nil
	}
	oldID, err := s.content.blobID(before)
	if err != nil {
		return err
	}
	newID, err := s.content.blobID(after)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "index %x..%x%s\n", oldID, newID, mode)
	if before.size == 0 && after.size == 0 {
		return nil
	}
	if before.size <= maxText && after.size <= maxText {
		old, err := s.content.read(before)
		if err != nil {
			return err
		}
		now, err := s.content.read(after)
		if err != nil {
			return err
		}
		if isText(old) && isText(now) {
			fmt.Fprintf(w, "--- %s\n+++ %s\n", label(from), label(to))
			const headerLines = 3
			_, err := w.Write(bytes.SplitN(diff.Diff("", old, "", now), []byte("\n"), headerLines+1)[headerLines])
			return err
		}
	}
	fmt.Fprintln(w, "GIT binary patch")
	if err := s.literal(w, after); err != nil || before.size > maxText {
		return err
	}
	return s.literal(w, before) // lets git reverse the patch
}

func isText(data []byte) bool {
	return bytes.IndexByte(data, 0) < 0 && bytes.Count(data, []byte("\n")) <= maxLines
}

// label adds a tab after a name that contains a space, as git does. Otherwise patch(1)
// would read what follows the space as a timestamp.
func label(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

// quote writes a name as git does, in C's notation where need be.
func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if i := strings.IndexByte("\a\b\t\n\v\f\r\"\\", c); i >= 0 {
			b.WriteString(`\` + `abtnvfr"\`[i:i+1])
		} else if c < ' ' || c > '~' {
			fmt.Fprintf(&b, `\%03o`, c)
		} else {
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) {
		return name
	}
	return `"` + b.String() + `"`
}

func (s *Set) literal(w *bufio.Writer, v version) error {
	fmt.Fprintf(w, "literal %d\n", v.size)
	lines := &base85Lines{w: w}
	z, _ := zlib.NewWriterLevel(lines, zlib.BestSpeed) // the level is valid
	if _, err := io.Copy(z, s.content.open(v)); err != nil {
		return err
	}
	if err := z.Close(); err != nil {
		return err
	}
	if err := lines.flush(); err != nil {
		return err
	}
	return w.WriteByte('\n')
}

// base85Lines writes git's encoding of binary data: up to 52 bytes a line,
// after a letter that gives their number.
type base85Lines struct {
	w    *bufio.Writer
	line [52]byte
	n    int
}

func (e *base85Lines) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := copy(e.line[e.n:], rest)
		e.n, rest = e.n+n, rest[n:]
		if e.n == len(e.line) {
			if err := e.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (e *base85Lines) flush() error {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	if e.n == 0 {
		return nil
	}
	clear(e.line[e.n:])
	out := append(e.w.AvailableBuffer(), digits[9+e.n]) // A is 1, and z is 52
	for b := e.line[:(e.n+3)&^3]; len(b) > 0; b = b[4:] {
		v := uint32(b[0])<<24 | uint32(b[1])<<16 | uint32(b[2])<<8 | uint32(b[3])
		out = append(out, digits[v/(85*85*85*85)], digits[v/(85*85*85)%85], digits[v/(85*85)%85], digits[v/85%85], digits[v%85])
	}
	e.n = 0
	_, err := e.w.Write(append(out, '\n'))
	return err
}

package commits

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

const maxRef = 8 << 10

// value is what a ref holds: an id, or the name of another ref. It is zero for no ref.
type value struct {
	id     gitdata.ID
	target string
}

func (v value) file() []byte {
	switch {
	case v.target != "":
		return []byte("ref: " + v.target + "\n")
	case v.id != "":
		return []byte(v.id.String() + "\n")
	}
	return nil
}

// move is a ref, or HEAD, to which commands gave another value than the host's.
type move struct {
	path     string
	from, to value
	conflict bool // the host moved it too
}

// parseRef returns the zero value for nil.
func parseRef(format gitdata.Format, data []byte) (value, error) {
	text := strings.TrimSuffix(string(data), "\n")
	if target, ok := strings.CutPrefix(text, "ref: "); ok && gitdata.ValidRef(target) {
		return value{target: target}, nil
	}
	id, ok := format.ParseID(text)
	if data != nil && (!ok || id.IsZero()) {
		return value{}, errors.New("it holds neither an object's id nor a ref's name")
	}
	return value{id: id}, nil
}

func parsePacked(format gitdata.Format, data []byte) (map[string]value, error) {
	refs := map[string]value{}
	for line := range strings.Lines(string(data)) {
		if line[0] == '#' || line[0] == '^' { // the header, or what the tag above names
			continue
		}
		text, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		id, ok := format.ParseID(text)
		if !ok || id.IsZero() || !gitdata.ValidRef(name) {
			return nil, fmt.Errorf("the line %.100q is malformed", line)
		}
		refs[name] = value{id: id}
	}
	return refs, nil
}

func (m *merger) refIn(name string, content *io.SectionReader) (value, error) {
	data, err := readAll(name, content, maxRef)
	if err != nil {
		return value{}, err
	}
	v, err := parseRef(m.format, data)
	if err != nil {
		return v, refuse(name, err)
	}
	return v, nil
}

func (m *merger) packedIn(content *io.SectionReader) (map[string]value, error) {
	data, err := readAll("packed-refs", content, maxList)
	if err != nil {
		return nil, err
	}
	refs, err := parsePacked(m.format, data)
	if err != nil {
		return nil, refuse("packed-refs", err)
	}
	return refs, nil
}

func (m *merger) readPacked() error {
	data, err := m.read("packed-refs", maxList)
	if err == nil {
		m.packed.host, err = parsePacked(m.format, data)
	}
	if err != nil {
		return fmt.Errorf("the host's packed-refs: %w", err)
	}
	m.packed.base, m.packed.ours = m.packed.host, m.packed.host
	f, changed := m.Files["packed-refs"]
	if changed {
		m.packed.ours, err = m.packedIn(f.New)
	}
	if changed && !f.Unknown && err == nil {
		m.packed.base, err = m.packedIn(f.Base)
	}
	return err
}

// hostRef returns the host's value of a ref. Its own file outranks packed-refs.
func (m *merger) hostRef(name string) (value, error) {
	data, err := m.read(name, maxRef)
	if data == nil {
		return m.packed.host[name], err
	}
	v, err := parseRef(m.format, data)
	if err != nil {
		return v, fmt.Errorf("the host's %s: %w", name, err)
	}
	return v, nil
}

func (m *merger) isLoose(name string) bool {
	data, _ := m.read(name, maxRef)
	return data != nil
}

// findMoves compares refs by value, so that packing them on either side changes nothing.
func (m *merger) findMoves() error {
	if err := m.readPacked(); err != nil {
		return err
	}
	names := m.changedBeneath("refs")
	if _, changed := m.Files[m.own("HEAD")]; changed {
		names = append(names, m.own("HEAD"))
	}
	for _, refs := range []map[string]value{m.packed.base, m.packed.ours} {
		for name := range refs {
			if m.packed.base[name] != m.packed.ours[name] && sharedRef(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if err := m.compareRef(name); err != nil {
			return err
		}
		if len(m.moves) > maxRefs {
			return refuse("refs", fmt.Errorf("more than %d have changed", maxRefs))
		}
	}
	return nil
}

func (m *merger) compareRef(name string) error {
	ours, err := m.refIn(name, m.Files[name].New)
	if err != nil {
		return err
	}
	if _, changed := m.Files[name]; !changed && m.isLoose(name) && !m.hostWrote(name, m.Files["packed-refs"]) {
		return nil // commands see the host's file, whatever they have packed
	}
	if ours == (value{}) {
		ours = m.packed.ours[name]
	}
	host, err := m.hostRef(name)
	if err != nil || ours == host {
		return err
	}
	base, known := m.baseOf(name)
	if !known || ours != base {
		m.moves = append(m.moves, move{name, host, ours, !known || host != base})
	}
	return nil
}

// baseOf returns the value that a ref had before commands changed it.
func (m *merger) baseOf(name string) (base value, known bool) {
	loose := m.Files[name]
	if loose.Base != nil {
		base, err := m.refIn(name, loose.Base)
		return base, err == nil
	}
	// The ref was packed, or new. Git moves a packed ref without touching packed-refs, so
	// no base may have been recorded of that. But git does append to the ref's log.
	log := m.Files["logs/"+name]
	if id, ok := m.lastLogged(log.Base); ok {
		return value{id: id}, true
	}
	packed, rewritten := m.Files["packed-refs"]
	base = m.packed.base[name]
	switch {
	case loose.Unknown || log.Unknown || packed.Unknown:
		return base, !loose.Unknown && base == value{} && m.packed.ours[name] == value{}
	case rewritten || base == value{}:
		return base, true
	}
	// The commands' own log is only their word, so it can add a conflict but not lift one.
	if from, ok := m.firstLogged(log.New); ok && from != base.id {
		return base, false
	}
	return base, !m.hostWrote("packed-refs", loose)
}

// final returns the value that the host's ref has once the moves are made.
func (m *merger) final(name string) (value, error) {
	i, moved := slices.BinarySearchFunc(m.moves, name, func(mv move, name string) int { return strings.Compare(mv.path, name) })
	if moved {
		return m.moves[i].to, nil
	}
	return m.hostRef(name)
}

// resolve follows symbolic refs. It returns no id for a branch without commits.
func resolve(name string, ref func(string) (value, error)) (gitdata.ID, error) {
	const maxDepth = 5 // git's own
	for range maxDepth {
		v, err := ref(name)
		if v.target == "" {
			return v.id, err
		}
		name = v.target
	}
	return "", errors.New("symbolic refs are nested too deeply")
}

func (m *merger) planRefs(h *history, plan Plan) error {
	unpacked := map[string]bool{}
	parents, err := m.refDirectories()
	if err != nil {
		return err
	}
	for _, mv := range m.moves {
		if err := m.checkMove(h, mv); err != nil {
			return refuse(mv.path, err)
		}
		if mv.to != (value{}) && (parents[mv.path] || m.beneathRef(mv.path)) {
			return &MovedError{[]string{mv.path}}
		}
		plan[mv.path] = mv.to.file()
		if _, packed := m.packed.host[mv.path]; packed && mv.to == (value{}) {
			unpacked[mv.path] = true
		}
	}
	if len(unpacked) == 0 {
		return nil
	}
	packed, err := m.read("packed-refs", maxList)
	plan["packed-refs"] = withoutRefs(packed, unpacked)
	return err
}

func (m *merger) checkMove(h *history, mv move) error {
	head := mv.path == m.own("HEAD")
	switch {
	case mv.to == value{} && head:
		return errors.New("it was deleted")
	case mv.to == value{}:
		return nil
	case mv.to.id != "" && (head || mv.path == "refs/stash" || strings.HasPrefix(mv.path, "refs/heads/")):
		return h.need(mv.to.id, gitdata.Commit)
	case mv.to.id != "":
		return h.needAny(mv.to.id)
	}
	id, err := resolve(mv.path, m.final)
	switch {
	case err != nil:
		return err
	case head && strings.HasPrefix(mv.to.target, "refs/heads/"): // which may have no commit yet
		return nil
	// Git writes through a symbolic ref. If refs/stash named a branch, the host's next
	// git stash clear would delete that branch.
	case head || id == "" || !sharedRef(mv.to.target) || category(mv.path) != category(mv.to.target):
		return fmt.Errorf("it may not point to %.100q", mv.to.target)
	}
	return nil
}

// category returns the second component of a valid ref's name, such as "heads".
func category(ref string) string { return strings.SplitN(ref, "/", 3)[1] }

// refDirectories returns the directories that have a ref beneath them once the moves are
// made. Git allows no ref of such a name.
func (m *merger) refDirectories() (map[string]bool, error) {
	if len(m.moves) == 0 {
		return nil, nil
	}
	exists := map[string]bool{}
	for name := range maps.Keys(m.packed.host) {
		exists[name] = true
	}
	err := filepath.WalkDir(filepath.Join(m.Dir, "refs"), func(name string, d fs.DirEntry, err error) error {
		if name = filepath.ToSlash(name[len(m.Dir)+1:]); err == nil && !d.IsDir() && gitdata.ValidRef(name) {
			exists[name] = true
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	for _, mv := range m.moves {
		exists[mv.path] = mv.to != value{}
	}
	dirs := map[string]bool{"refs/heads": true, "refs/tags": true, "refs/remotes": true}
	for name, kept := range exists {
		for dir := path.Dir(name); kept && dir != "."; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	return dirs, err
}

func (m *merger) beneathRef(name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if v, _ := m.final(dir); v != (value{}) {
			return true
		}
	}
	return false
}

// withoutRefs removes refs from the content of packed-refs.
func withoutRefs(packed []byte, names map[string]bool) []byte {
	kept, dropping := []byte{}, false
	for line := range bytes.Lines(packed) {
		if line[0] != '^' {
			_, name, _ := strings.Cut(strings.TrimSuffix(string(line), "\n"), " ")
			dropping = names[name]
		}
		if !dropping {
			kept = append(kept, line...)
		}
	}
	return kept
}

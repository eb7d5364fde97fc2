package checkpoint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const (
	partsDir = "parts"
	// idLength is short, because an overlay's mount options name every layer and have to
	// fit in a page.
	idLength = 10
)

// Store is a directory of parts. It is safe for concurrent use.
type Store struct {
	dir       string
	ids       ids.Map
	temporary bool
	// finish runs when the store is closed and its last part is released.
	finish func() error

	mu    sync.Mutex
	parts map[string]*Part // those that are held, by id
	// removes says that a part goes with its last hold, unless it is pinned.
	removes bool
	pinned  map[string]bool
	closed  bool

	lasting *lasting // nil unless the store is from OpenAt
}

// Part is a directory in a store.
type Part struct {
	Dir string

	id    string
	store *Store
	holds int      // guarded by store.mu
	sizes sync.Map // see Measured
}

func newStore(dir string, m ids.Map, removes bool, finish func() error) *Store {
	return &Store{dir: dir, ids: m, finish: finish, parts: map[string]*Part{}, removes: removes, pinned: map[string]bool{}}
}

// Temporary returns a store in a new state directory. base is as in state.Open, and m
// maps the owners of the files that the parts will hold.
func Temporary(base string, m ids.Map) (*Store, error) {
	root, err := state.Open(base)
	if err != nil {
		return nil, err
	}
	dir, err := root.New()
	if err != nil {
		return nil, err
	}
	s := newStore(dir, m, true, func() error { return state.Remove(dir, m) })
	s.temporary = true
	if err := makeSearchable(filepath.Join(dir, partsDir)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// makeSearchable makes a directory that a sandbox's helper can pass through under any
// id. The store's own directory keeps other users out.
func makeSearchable(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// NewPart returns an empty part, which the caller fills before it shares it, and holds once.
func (s *Store) NewPart() (*Part, error) {
	id := rand.Text()[:idLength]
	if err := makeSearchable(filepath.Join(s.dir, partsDir, id)); err != nil {
		return nil, fmt.Errorf("make room for a checkpoint: %w", err)
	}
	return s.hold(id), nil
}

func (s *Store) hold(id string) *Part {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.parts[id]
	if p == nil {
		p = &Part{Dir: filepath.Join(s.dir, partsDir, id), id: id, store: s}
		s.parts[id] = p
	}
	p.holds++
	return p
}

// Hold keeps a part that is already held until one more Release. It returns p.
func (p *Part) Hold() *Part { return p.store.hold(p.id) }

// Release gives up one hold on each part, and removes the parts that nothing else needs.
func Release(parts ...*Part) (err error) {
	for _, p := range parts {
		err = errors.Join(err, p.release())
	}
	return err
}

func (p *Part) release() (err error) {
	s := p.store
	s.mu.Lock()
	p.holds--
	unused := p.holds == 0
	if unused {
		delete(s.parts, p.id)
	}
	remove := unused && s.removes && !s.pinned[p.id]
	finished := unused && s.closed && len(s.parts) == 0
	s.mu.Unlock()
	if remove {
		err = removeTree(p.Dir, s.ids)
	}
	if finished {
		err = errors.Join(err, s.finish())
	}
	return err
}

// Close ends the making of new parts. Those that are still held stay usable. A lasting
// session can then be opened again. Close may be called on nil.
func (s *Store) Close() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	already := s.closed
	s.closed = true
	if s.lasting != nil {
		// The next opening may use any part, and removes those that it does not.
		s.removes = false
	}
	finished := len(s.parts) == 0
	s.mu.Unlock()
	if already {
		return nil
	}
	var err error
	if s.lasting != nil {
		err = s.lasting.close()
	}
	if finished {
		err = errors.Join(err, s.finish())
	}
	return err
}

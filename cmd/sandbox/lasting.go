package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
)

// The entries of a named session's directory.
const (
	recordFile = "session.json"
	filesDir   = "files" // for Sandbox.OpenAt
)

const maxNameLength = 64

// lockPatience outlasts the moment for which isLocked holds a lock.
const lockPatience = 200 * time.Millisecond

// errInUse is lockDir's error when another process holds the lock.
var errInUse = errors.New("in use")

// lasting is a named session whose directory this process has locked.
type lasting struct {
	name, dir string
	record    record
	unlock    func()
}

// sessionsDir returns the directory that holds this user's named sessions.
func sessionsDir() (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) { // the XDG specification says to ignore a relative path
		home, err := os.UserHomeDir()
		if err != nil || !filepath.IsAbs(home) {
			return "", errors.New("sessions need a directory: set XDG_STATE_HOME or HOME to an absolute path")
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(base, "sandbox", "sessions"), nil
}

// checkName admits only names that are safe as a file name and in a shell line, and
// that cannot be taken for a flag.
func checkName(name string) error {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > maxNameLength || strings.Trim(name, alphanumeric+"._-") != "" || !strings.Contains(alphanumeric, name[:1]) {
		return fmt.Errorf(`%.80q cannot name a session: use up to %d ASCII letters, digits, ".", "_" and "-", and start with a letter or a digit`, name, maxNameLength)
	}
	return nil
}

// lockSession locks the directory of the named session, without reading its record.
func lockSession(ctx context.Context, name string, create bool) (*lasting, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	base, err := sessionsDir()
	if err != nil {
		return nil, err
	}
	l := &lasting{name: name, dir: filepath.Join(base, name)}
	for {
		if create {
			if err := os.MkdirAll(l.dir, 0o700); err != nil {
				return nil, l.failed(fmt.Errorf("%w; XDG_STATE_HOME names another place for sessions", err))
			}
		}
		l.unlock, err = lockDir(ctx, l.dir)
		switch {
		case err == nil:
			return l, nil
		case errors.Is(err, errInUse):
			return nil, fmt.Errorf("session %s is in use by another process; wait for that to end, or use another name", name)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, l.failed(err)
		case !create:
			return nil, noSession(name)
		}
		// Another process removed the directory meanwhile.
	}
}

func noSession(name string) error {
	return fmt.Errorf("there is no session %s; see `sandbox session list`", name)
}

func (l *lasting) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("session %s: %w", l.name, err)
}

// claimSession locks the named session and reads its record. With create, a missing
// session becomes a draft. The caller must call release.
func claimSession(ctx context.Context, name string, create bool) (*lasting, error) {
	l, err := lockSession(ctx, name, create)
	if err != nil {
		return nil, err
	}
	l.record, err = readRecord(l.dir)
	switch {
	case err != nil:
		l.unlock()
		return nil, l.failed(err)
	case !l.record.Draft:
		return l, nil
	case !create:
		l.unlock()
		return nil, noSession(name)
	}
	// A process that was killed may have left part of an earlier draft.
	err = removeTree(l.files())
	if err == nil {
		l.record = record{Draft: true}
		err = l.record.write(l.dir)
	}
	if err != nil {
		l.release()
		return nil, l.failed(err)
	}
	return l, nil
}

func (l *lasting) files() string { return filepath.Join(l.dir, filesDir) }

// open opens the session's files. The session ends when sb is closed.
func (l *lasting) open(ctx context.Context, sb *sandbox.Sandbox) (*sandbox.Session, error) {
	session, err := sb.OpenAt(ctx, l.files())
	return session, l.failed(err)
}

// save writes next as the session's record. From then on the session is no draft.
func (l *lasting) save(next record) error {
	next.Draft = false
	if err := next.write(l.dir); err != nil {
		return l.failed(err)
	}
	l.record = next
	return nil
}

// release unlocks the session, which must be closed. It removes a draft, so that a
// run or a fork that failed to start leaves nothing.
func (l *lasting) release() {
	if l.record.Draft {
		if err := l.remove(); err != nil {
			say("cleaning up: %s", message(err))
		}
	}
	l.unlock()
}

func (l *lasting) remove() error { return l.failed(removeTree(l.dir)) }

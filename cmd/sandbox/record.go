package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
)

const (
	recordVersion = 1
	maxRecordSize = 16 << 20
)

// record is what a named session remembers between invocations. It holds no
// variable, secret, network rule or command line, since any of them may be or carry
// a credential.
type record struct {
	Version int `json:"version"`
	// Draft marks a session that is still being created, and holds no work of its own.
	Draft    bool      `json:"draft,omitempty"`
	LastUsed time.Time `json:"last_used,omitzero"`
	// Undo numbers the checkpoints that were taken before the last runs, oldest first.
	Undo []int `json:"undo,omitempty"`

	// These are fixed by the first run.
	Workspace workspaceRecord `json:"workspace"`
	Image     imageRecord     `json:"image,omitzero"`
	User      string          `json:"user,omitempty"`

	// Later runs inherit these, and may change them.
	Hidden   []storedPath `json:"hidden,omitempty"`
	Commits  bool         `json:"commits,omitempty"`
	Merge    bool         `json:"merge,omitempty"`
	StateDir storedPath   `json:"state_dir,omitempty"`

	// Only the session commands use these, to open the files as the runs did. They
	// would weaken a later run, so it never inherits them.
	Unmasked []storedPath    `json:"unmasked,omitempty"`
	Without  []sandbox.Layer `json:"without,omitempty"`
	Optional []sandbox.Layer `json:"optional,omitempty"`
	Disabled bool            `json:"disabled,omitempty"`
	FromEnv  bool            `json:"from_env,omitempty"`
}

type workspaceRecord struct {
	Path    storedPath `json:"path,omitempty"` // without symlinks; empty if there is no workspace
	At      storedPath `json:"at,omitempty"`
	InImage bool       `json:"in_image,omitempty"`
	Copy    bool       `json:"copy,omitempty"`
}

type imageRecord struct {
	Ref      storedPath `json:"ref"`             // as the user gave it, but absolute if it is a path
	Dir      storedPath `json:"dir"`             // where it was unpacked
	Pinned   string     `json:"pinned"`          // Ref with its digest, if it is in a registry
	Built    bool       `json:"built,omitempty"` // nothing can make it again
	Platform string     `json:"platform,omitempty"`
	Store    storedPath `json:"store,omitempty"`
}

// storedPath survives JSON even if it is not UTF-8. A plain string would not, and a mask
// would then miss its file.
type storedPath = checkpoint.Path

// readRecord reads the record in a session's directory. A directory that has neither
// a record nor files is a draft.
func readRecord(dir string) (r record, err error) {
	name := filepath.Join(dir, recordFile)
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) && !exists(filepath.Join(dir, filesDir)) {
		return record{Draft: true}, nil
	} else if err != nil {
		return record{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxRecordSize))
	if err != nil {
		return record{}, err
	}
	// A value of the wrong type does not stop Unmarshal, so a newer format still yields
	// its version.
	err = json.Unmarshal(data, &r)
	switch {
	case r.Version > recordVersion:
		return record{}, fmt.Errorf("%s has format version %d, and this release reads version %d; use a newer sandbox command", name, r.Version, recordVersion)
	case err != nil:
		return record{}, fmt.Errorf("%s is damaged: %w", name, err)
	case r.Version < 1:
		return record{}, fmt.Errorf("%s is damaged: it has no version", name)
	}
	return r, nil
}

// write replaces the record in one step. The caller holds the directory's lock.
func (r record) write(dir string) error {
	r.Version = recordVersion
	data, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	name := filepath.Join(dir, recordFile)
	f, err := os.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		os.Remove(f.Name())
		return err
	}
	return os.Rename(f.Name(), name)
}

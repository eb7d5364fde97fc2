package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const (
	// formatVersion covers manifests, the layout of parts, and the baseline's journal.
	formatVersion = 1

	sessionFile    = "session.json"
	checkpointFile = "checkpoint.json"
	draftSuffix    = ".new"

	maxManifest = 16 << 20
)

// manifest is the content of session.json and of checkpoint.json.
type manifest struct {
	Version int               `json:"version"`
	Origin  Origin            `json:"origin"`
	Parts   map[Role][]string `json:"parts"`
	// Shared says that the parts are those of the lasting session two directories up.
	Shared bool `json:"shared,omitempty"`
	// Digests has the digest of each part, by id, in a checkpoint that has its own parts.
	Digests map[string]string `json:"digests,omitempty"`
	// Sum is the SHA-256 of the manifest's compact JSON while this field is empty.
	Sum string `json:"sum"`
}

func newManifest(origin Origin, stacks Stacks) *manifest {
	m := &manifest{Version: formatVersion, Origin: origin, Parts: map[Role][]string{}}
	for role, parts := range stacks {
		for _, p := range parts {
			m.Parts[role] = append(m.Parts[role], p.id)
		}
	}
	return m
}

func (m manifest) sum() string {
	m.Sum = ""
	data, _ := json.Marshal(m) // it has no value that JSON cannot hold
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// write replaces the file in one step.
func (m *manifest) write(name string) error {
	m.Sum = m.sum()
	data, err := json.MarshalIndent(m, "", "\t")
	if err == nil {
		err = writeDurably(name+draftSuffix, append(data, '\n'))
	}
	if err == nil {
		err = os.Rename(name+draftSuffix, name)
	}
	if err != nil {
		_ = os.Remove(name + draftSuffix)
	}
	return err
}

// writeDurably waits for the disk, so that a power cut cannot leave an empty manifest in
// place of the old one.
func writeDurably(name string, data []byte) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Sync(), f.Close())
}

func damaged(name string, cause error) error { return fmt.Errorf("%s is damaged: %w", name, cause) }

func readManifest(name string) (*manifest, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, damaged(name, errors.New("it is not a regular file"))
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxManifest))
	if err != nil {
		return nil, err
	}
	// A later version may give any other key another type.
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, damaged(name, err)
	}
	if head.Version > formatVersion {
		return nil, fmt.Errorf("%s has format version %d, and this program reads up to %d; use a newer version of it", name, head.Version, formatVersion)
	}
	m := new(manifest)
	if err := json.Unmarshal(data, m); err != nil {
		return nil, damaged(name, err)
	}
	if m.Sum != m.sum() {
		return nil, damaged(name, errors.New("its checksum does not match"))
	}
	return m, nil
}

// load returns the checkpoint that a manifest describes, from the store's parts.
func (s *Store) load(m *manifest) (*Checkpoint, error) {
	for _, list := range m.Parts {
		for _, id := range list {
			// An id goes into paths and mount options.
			if len(id) != idLength || strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") != "" {
				return nil, damaged(s.dir, fmt.Errorf("%q is not the name of a part", id))
			}
			if info, err := os.Lstat(filepath.Join(s.dir, partsDir, id)); err != nil || !info.IsDir() {
				return nil, damaged(s.dir, fmt.Errorf("the directory %s is missing", filepath.Join(partsDir, id)))
			}
		}
	}
	stacks := Stacks{}
	for role, list := range m.Parts {
		for _, id := range list {
			p := s.hold(id)
			defer p.release() //nolint:errcheck // the checkpoint still holds it, so nothing is removed
			stacks[role] = append(stacks[role], p)
		}
	}
	return New(m.Origin, stacks, nil), nil
}

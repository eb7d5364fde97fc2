package changes

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/state"
)

// Suffixes for the name of a staging directory.
const (
	// committedSuffix marks the directory while its transaction has a journal.
	committedSuffix = ".apply"
	journalSuffix   = ".journal"
)

const journalVersion = 1

// A journal records what a transaction is about to do, so that the next Apply can finish
// it after a crash. It is stored beside the state directories. In the workspace a
// command could forge one, and make the next Apply write to protected paths.
type journal struct {
	Version int
	Inode   uint64 // of the workspace; its device number may change at a reboot
	Steps   []journalStep
	Modes   map[string]uint32 // that directories get at the end

	staging string // the directory's first name
	file    string
}

type journalStep struct {
	Path, Staged string
	Old, New     journalIdentity
}

type journalIdentity struct {
	Mode uint32
	Size int64
	Hash [sha256.Size]byte
}

func (v identity) forJournal() journalIdentity { return journalIdentity{v.mode, v.size, v.hash} }
func (v journalIdentity) identity() identity   { return identity{v.Mode, v.Size, v.Hash} }

// journalDecoder accepts invalid UTF-8, because a path may hold any bytes.
var journalDecoder, _ = cbor.DecOptions{MaxArrayElements: MaxEntries, MaxMapPairs: MaxEntries, UTF8: cbor.UTF8DecodeInvalid}.DecMode()

// journalBase is the default state base, except in tests.
var journalBase = ""

// journalFiles lists where a staging directory's journal may be. The default state base
// is preferred to base, because the next Apply may be configured with a different one.
func journalFiles(staging, base string) (files []string) {
	for _, base := range []string{journalBase, base} {
		if root, err := state.At(base); err == nil {
			files = append(files, filepath.Join(root.Base(), staging+journalSuffix))
		}
	}
	return files
}

// begin writes the journal, and renames the staging directory so that sweeps leave it
// alone.
func (a *applier) begin(staging string) (*journal, error) {
	id, err := a.host.id()
	if err != nil {
		return nil, err
	}
	j := &journal{Version: journalVersion, Inode: id.inode, Modes: a.dirs.final, staging: staging}
	for _, st := range a.steps {
		j.Steps = append(j.Steps, journalStep{st.path, st.staged, st.found.forJournal(), st.want.forJournal()})
	}
	err = errors.New("no state directory is writable")
	for _, j.file = range journalFiles(staging, a.source.Temp) {
		err = write(j.save)
		if err == nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("write the journal: %w", err)
	}
	top := a.host.fds[0]
	if err := rename(place{top, staging}, place{top, staging + committedSuffix}, 0); err != nil {
		_ = os.Remove(j.file)
		return nil, err
	}
	return j, nil
}

func (j *journal) save() error {
	f, err := os.OpenFile(j.file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(cbor.NewEncoder(f).Encode(j), f.Sync(), f.Close())
	if err != nil {
		_ = os.Remove(j.file)
	}
	return err
}

// end gives the staging directory its first name back, so that a sweep may remove it,
// and removes the journal.
func (j *journal) end(host *tree) error {
	top := host.fds[0]
	if err := rename(place{top, j.staging + committedSuffix}, place{top, j.staging}, 0); err != nil {
		return err
	}
	_ = write(func() error { return os.Remove(j.file) }) // without its directory it has no effect
	return nil
}

// loadJournal returns the journal that this user wrote for a staging directory
// of host, or nil.
func loadJournal(host *tree, staging, base string) (*journal, error) {
	id, err := host.id()
	if err != nil {
		return nil, err
	}
	for _, file := range journalFiles(staging, base) {
		j, err := readJournal(file)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		if j != nil && j.Inode == id.inode {
			j.staging, j.file = staging, file
			return j, nil
		}
	}
	return nil, nil
}

func readJournal(file string) (*journal, error) {
	info, err := os.Lstat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// In a shared base, any user can make a file of this name.
	if !info.Mode().IsRegular() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil, nil
	}
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	j := new(journal)
	if err := journalDecoder.NewDecoder(bufio.NewReader(f)).Decode(j); err != nil {
		return nil, err
	}
	if j.Version != journalVersion {
		return nil, fmt.Errorf("it has version %d, and this program reads %d", j.Version, journalVersion)
	}
	return j, nil
}

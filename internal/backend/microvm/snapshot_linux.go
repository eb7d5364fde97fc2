package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandbox/sandbox/internal/backend/microvm/api"
	"github.com/sandbox/sandbox/internal/backend/microvm/jail"
)

// The files to which a VMM writes its snapshots, in the machine's directory and its jail.
const (
	stateOutput  = "state.out"
	memoryOutput = "memory.out"

	maxState = 10 << 20 // Firecracker reads no larger file
)

// makeOutputs makes the empty files for the machine's snapshots. They cannot be added
// to a jail later.
func (m *Machine) makeOutputs() (outputs []jail.File, err error) {
	for _, name := range []string{stateOutput, memoryOutput} {
		outputs = append(outputs, jail.File{Name: name, Source: filepath.Join(m.dir, name), Writable: true})
		err = errors.Join(err, os.WriteFile(filepath.Join(m.dir, name), nil, 0o600))
	}
	return outputs, err
}

// snapshotTimeout allows for the time to write memory out, which grows with its size.
func (c *machineConfig) snapshotTimeout() time.Duration {
	return c.Timeout + time.Duration(c.Memory>>30)*10*time.Second
}

// snapshot writes the running guest's state, memory and disk to dir, and lets the guest
// carry on. It calls paused while the guest cannot run. Only one may run at a time.
func (m *Machine) snapshot(ctx context.Context, dir string, paused func()) error {
	kind, err := m.prepareMemoryOutput(ctx)
	if err != nil {
		return err
	}
	err = m.client.Suspend(func() error {
		return m.whilePaused(ctx, kind, func() error {
			paused()
			// The disk has to be as the paused guest believes it to be.
			return copySparse(ctx, filepath.Join(dir, diskFile), filepath.Join(m.dir, diskFile))
		})
	})
	if err != nil {
		return err
	}
	// The VMM leaves its outputs alone until the next snapshot.
	if err := copySparse(ctx, filepath.Join(dir, stateFile), filepath.Join(m.dir, stateOutput)); err != nil {
		return err
	}
	memory, err := os.Open(filepath.Join(m.dir, memoryOutput))
	if err != nil {
		return err
	}
	defer memory.Close()
	if err := copyMemory(ctx, filepath.Join(dir, memoryFile), memory); err != nil {
		return err
	}
	for _, name := range []string{stateFile, memoryFile} {
		// Each fork's VMM has a user of its own. The store's directory keeps others out.
		if err := os.Chmod(filepath.Join(dir, name), 0o444); err != nil {
			return err
		}
	}
	return m.launcher.config.checkSnapshot(dir)
}

// prepareMemoryOutput returns the kind of snapshot that makes the memory's output
// complete. For a restored guest, Firecracker writes only the pages that have changed,
// so the output has to start as the memory that the guest was restored from.
func (m *Machine) prepareMemoryOutput(ctx context.Context) (api.SnapshotKind, error) {
	if m.restoredFrom == nil {
		return api.Full, nil // tracking changed pages would slow every boot down
	}
	if !m.hasMemoryOutput {
		if err := copyMemory(ctx, filepath.Join(m.dir, memoryOutput), m.restoredFrom); err != nil {
			return "", err
		}
		m.hasMemoryOutput = true
	}
	return api.Diff, nil
}

// whilePaused takes a snapshot, calls do if that worked, and resumes the guest.
func (m *Machine) whilePaused(ctx context.Context, kind api.SnapshotKind, do func() error) error {
	defer m.api.Close()
	// A cancelled call would leave it unknown whether the guest runs.
	steady, timeout := context.WithoutCancel(ctx), m.launcher.config.snapshotTimeout()
	saving, cancel := context.WithTimeout(steady, timeout)
	defer cancel()
	err := m.api.Snapshot(saving, kind, "/"+stateOutput, "/"+memoryOutput)
	if err == nil {
		err = do()
	}
	resuming, cancel := context.WithTimeout(steady, timeout)
	defer cancel()
	if err := m.api.Resume(resuming); err != nil {
		m.client.Fail(m.explain(err))
	}
	return err
}

// checkSnapshot checks the types and sizes of a snapshot's files.
func (c *machineConfig) checkSnapshot(dir string) error {
	for name, size := range map[string]struct{ least, most int64 }{
		stateFile: {1, maxState}, memoryFile: {c.Memory, c.Memory}, diskFile: {c.diskSize(), c.diskSize()},
	} {
		name = filepath.Join(dir, name)
		info, err := os.Lstat(name)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() || info.Size() < size.least || info.Size() > size.most {
			return fmt.Errorf("%s is damaged: it is not a file of the right size", name)
		}
	}
	return nil
}

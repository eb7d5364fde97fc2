package main

import (
	"bytes"
	"os"
	"sync"
	"syscall"
)

// keyboard is the caller's terminal as a command's input. In raw mode, keys such as Ctrl-C are
// only bytes, which the command's own terminal turns into signals. keyboard notes them, because a
// command that merely kills itself must not make this program signal other processes.
type keyboard struct {
	file *os.File
	keys map[syscall.Signal]byte

	mu      sync.Mutex
	pressed map[syscall.Signal]bool
}

// newKeyboard must be called before the terminal is put in raw mode.
func newKeyboard(terminal *os.File) *keyboard {
	return &keyboard{file: terminal, keys: signalKeys(terminal), pressed: map[syscall.Signal]bool{}}
}

func (k *keyboard) Read(p []byte) (int, error) {
	n, err := k.file.Read(p)
	k.Saw(p[:n])
	return n, err
}

// File implements backend.WatchedFile.
func (k *keyboard) File() *os.File { return k.file }

// Saw implements backend.WatchedFile.
func (k *keyboard) Saw(input []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for sig, key := range k.keys {
		if bytes.IndexByte(input, key) >= 0 {
			k.pressed[sig] = true
		}
	}
}

// typed reports whether the user has pressed the key for sig. k may be nil.
func (k *keyboard) typed(sig syscall.Signal) bool {
	if k == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pressed[sig]
}

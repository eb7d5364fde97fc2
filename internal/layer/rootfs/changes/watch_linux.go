package changes

import (
	"encoding/binary"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// notifier is the process's one inotify instance, since a user gets only 128 by default.
// It is open while any watch needs it. A general library would not do, because a command's
// end has to collect every event so far without waiting. See inotify(7).
var notifier struct {
	sync.Mutex // also guards every watch
	file       *os.File
	fd         int
	users      int
	dirs       map[int32]watchedDir // by watch descriptor
	buf        [16 << 10]byte
}

type watchedDir struct {
	watch *watch
	name  string
}

// watch tells which directories of one tree have gained or replaced entries. A directory
// that the kernel will not watch is always due.
type watch struct {
	changed chan struct{}

	descriptors map[string]int32 // -1 where the kernel has refused
	dirty       map[string]bool
	release     func()
}

func newWatch() *watch {
	return &watch{changed: make(chan struct{}, 1), descriptors: map[string]int32{}, dirty: map[string]bool{".": true}, release: HoldNotifier()}
}

// HoldNotifier keeps the inotify instance open until release. Closing it takes the kernel
// milliseconds, which a session that replaces its Recorder can save.
func HoldNotifier() (release func()) {
	notifier.Lock()
	defer notifier.Unlock()
	notifier.users++
	return sync.OnceFunc(func() {
		notifier.Lock()
		var file *os.File
		notifier.users--
		if notifier.users == 0 {
			file, notifier.file = notifier.file, nil
		}
		notifier.Unlock()
		if file != nil {
			file.Close()
		}
	})
}

// openNotifier reports whether there is an instance. The caller holds the lock.
func openNotifier() bool {
	if notifier.file != nil {
		return true
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return false
	}
	notifier.file, notifier.fd, notifier.dirs = os.NewFile(uintptr(fd), "inotify"), fd, map[int32]watchedDir{}
	raw, _ := notifier.file.SyscallConn() // fails only for a nil file
	go func() {
		for raw.Read(func(uintptr) bool { return collectEvents() }) == nil {
			time.Sleep(time.Millisecond) // lets events gather
		}
	}()
	return true
}

// collectEvents marks the directories of all pending events, and reports whether there were any.
func collectEvents() (found bool) {
	notifier.Lock()
	defer notifier.Unlock()
	for notifier.file != nil {
		n, _ := unix.Read(notifier.fd, notifier.buf[:])
		if n <= 0 {
			break
		}
		found = true
		for events := notifier.buf[:n]; len(events) >= unix.SizeofInotifyEvent; {
			descriptor, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
			if d, ok := notifier.dirs[descriptor]; ok {
				d.mark()
			}
			if mask&unix.IN_IGNORED != 0 {
				delete(notifier.dirs, descriptor)
			}
			if mask&unix.IN_Q_OVERFLOW != 0 {
				for _, d := range notifier.dirs {
					d.mark()
				}
			}
		}
	}
	return found
}

func (d watchedDir) mark() {
	d.watch.dirty[d.name] = true
	select {
	case d.watch.changed <- struct{}{}:
	default:
	}
}

// add watches the directory at path under a name, and reports whether it did so already.
func (w *watch) add(name, path string) (already bool) {
	notifier.Lock()
	defer notifier.Unlock()
	descriptor := int32(-1)
	if openNotifier() {
		// A rename can leave a whiteout at its source.
		if got, err := unix.InotifyAddWatch(notifier.fd, path, unix.IN_CREATE|unix.IN_MOVE); err == nil {
			descriptor = int32(got)
		}
	}
	old, known := w.descriptors[name]
	already = known && old == descriptor && (descriptor < 0 || notifier.dirs[descriptor].name == name)
	if !already {
		w.remove(name)
	}
	w.descriptors[name] = descriptor
	if descriptor >= 0 {
		notifier.dirs[descriptor] = watchedDir{w, name}
	}
	return already
}

// forget stops watching a directory that is gone.
func (w *watch) forget(name string) {
	notifier.Lock()
	defer notifier.Unlock()
	w.remove(name)
}

func (w *watch) remove(name string) {
	if descriptor, ok := w.descriptors[name]; ok && notifier.dirs[descriptor] == (watchedDir{w, name}) {
		_, _ = unix.InotifyRmWatch(notifier.fd, uint32(descriptor)) // fails only if the kernel has removed it
		delete(notifier.dirs, descriptor)
	}
	delete(w.descriptors, name)
}

// due returns the directories that may have changed since the last call, parents first.
func (w *watch) due() []string {
	collectEvents()
	notifier.Lock()
	defer notifier.Unlock()
	for name, descriptor := range w.descriptors {
		if descriptor < 0 {
			w.dirty[name] = true
		}
	}
	dirs := slices.SortedFunc(maps.Keys(w.dirty), comparePaths)
	clear(w.dirty)
	return dirs
}

// makeDue makes a directory due, whether or not it is watched.
func (w *watch) makeDue(name string) {
	notifier.Lock()
	defer notifier.Unlock()
	watchedDir{w, name}.mark()
}

// retry makes directories due again, and all that are watched, since a pass that has failed
// may have begun to watch one without recording it.
func (w *watch) retry(dirs []string) {
	notifier.Lock()
	defer notifier.Unlock()
	for _, name := range slices.AppendSeq(dirs, maps.Keys(w.descriptors)) {
		w.dirty[name] = true
	}
}

// again makes one directory due at the next pass.
func (w *watch) again(dir string) {
	notifier.Lock()
	defer notifier.Unlock()
	w.dirty[dir] = true
}

func (w *watch) close() {
	notifier.Lock()
	for name := range w.descriptors {
		w.remove(name)
	}
	notifier.Unlock()
	w.release()
}

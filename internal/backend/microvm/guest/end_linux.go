package guest

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// EndCommands tells a command's processes from helpers and the kernel's threads by their
// mark, the lowered RLIMIT_LOCKS. They are frozen, so none can fork meanwhile.
func (*guest) EndCommands() error {
	var own, theirs unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &own); err != nil {
		return os.NewSyscallError("getrlimit", err)
	}
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, errName := strconv.Atoi(entry.Name())
		if errName == nil && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &theirs) == nil && theirs.Max != own.Max {
			_ = unix.Kill(pid, unix.SIGKILL) // which fails only if it has ended
		}
	}
	return err
}

func (*guest) Flush() { unix.Sync() }

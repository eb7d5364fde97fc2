package namespaces

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// This file says which id maps a root caller's capabilities allow.

// rootCaps are those that a root caller needs for every set-up. Docker grants them by default.
var rootCaps = []struct {
	number int
	name   string
}{
	{unix.CAP_CHOWN, "CHOWN"}, {unix.CAP_DAC_OVERRIDE, "DAC_OVERRIDE"}, {unix.CAP_FOWNER, "FOWNER"},
	{unix.CAP_SETGID, "SETGID"}, {unix.CAP_SETUID, "SETUID"}, {unix.CAP_SETFCAP, "SETFCAP"},
}

// CheckRoot returns an UnsupportedError if a caller with uid 0 can make no map at all. It takes
// CAP_SETUID to map other ids than its own, and CAP_SETFCAP to map its own (user_namespaces(7)).
func CheckRoot() error {
	if ids.Root() && !ids.Holds(unix.CAP_SETUID, unix.CAP_SETGID) || !ids.Root() && !ids.Holds(unix.CAP_SETFCAP) {
		return lacksCapabilities("give commands ids in a user namespace")
	}
	if _, spare := ids.Stranger(); ids.Root() && !spare {
		return errNoStranger()
	}
	return nil
}

// CanIDMap reports whether the caller may make idmapped mounts, where a file system offers them.
func CanIDMap() bool { return ids.CanShift() && ids.Holds(unix.CAP_SYS_ADMIN) }

// CheckBorrowing returns an UnsupportedError unless a caller with uid 0 can make an ids.Borrowed map.
func CheckBorrowing(forImage bool) error {
	if !ids.Holds(unix.CAP_CHOWN, unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_SETFCAP) {
		return lacksCapabilities("give commands the ids of their files' owner, which they need without idmapped mounts")
	}
	if _, spare := ids.Stranger(); !spare || forImage && !ids.CanShift() {
		return errNoStranger()
	}
	return nil
}

func lacksCapabilities(what string) error {
	var names []string
	for _, c := range rootCaps {
		if !ids.Holds(c.number) {
			names = append(names, c.name)
		}
	}
	return &spec.UnsupportedError{
		Layer: spec.Namespaces, Cause: fmt.Errorf("root lacks the capabilities to %s", what),
		Remedy: fmt.Sprintf("run as an ordinary user, give root %s (`--cap-add` in Docker), or pass %s",
			strings.Join(names, ", "), spec.Optional(spec.Namespaces)),
	}
}

func errNoStranger() error {
	return &spec.UnsupportedError{
		Layer: spec.Namespaces, Cause: errors.New("the caller is the host's root, in a user namespace that has no unused ids for commands"),
		Remedy: fmt.Sprintf("run outside that namespace, or pass %s", spec.Optional(spec.Namespaces)),
	}
}

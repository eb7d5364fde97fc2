package ids

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
)

// A root caller's sandboxes use the host ids from shiftBase, in the span that systemd
// leaves unassigned above its container ranges. The ids from strangerBase are for file
// owners that an idmapped mount has to map, but that no command can switch to. The ids from
// othersBase own what the sandbox's other users create in a grant.
const (
	shiftBase    = 0x7A000000
	strangerBase = shiftBase + Count
	othersBase   = shiftBase - Count
)

// Root reports whether the caller is the host's root. It is false for uid 0 of a user
// namespace in which that uid maps to an ordinary user.
func Root() bool { return os.Geteuid() == 0 && rootOutside() }

// AnyRoot reports whether the caller is root in its own user namespace or in the parent
// one. A setuid file that it creates would give root there.
func AnyRoot() bool { return os.Geteuid() == 0 || rootOutside() }

// rootOutside reports whether the caller's uid maps to root in the parent user
// namespace. If the map cannot be read, the uid is assumed to map to itself.
func rootOutside() bool {
	euid := strconv.Itoa(os.Geteuid())
	data, err := ownMap()
	if err != nil {
		return euid == "0"
	}
	for line := range strings.Lines(string(data)) {
		// Only the first id of a range can stand for 0.
		if f := strings.Fields(line); len(f) == 3 && f[0] == euid {
			return f[1] == "0"
		}
	}
	return false
}

var ownMap = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/self/uid_map") })

// For returns the map of a sandbox whose command runs as uid and gid. With
// many, an ordinary caller gets its subordinate ids too, where it has them.
func For(uid, gid uint32, many bool) Map {
	if Root() {
		return Map{Shifted, shifted(uid), shifted(gid)}
	}
	euid, egid := uint32(os.Geteuid()), uint32(os.Getegid())
	if many {
		subUID, okUID := subordinate("/etc/subuid", "newuidmap")
		subGID, okGID := subordinate("/etc/subgid", "newgidmap")
		if okUID && okGID {
			return Map{Subordinate, around(uid, euid, subUID), around(gid, egid, subGID)}
		}
	}
	return Map{Single, Ranges{{uid, euid, 1}}, Ranges{{gid, egid, 1}}}
}

func shifted(id uint32) Ranges {
	rs := Ranges{{0, shiftBase, Count}}
	if id >= Count {
		rs = append(rs, Range{id, strangerBase + Count, 1})
	}
	return rs
}

// Owning returns the map for an idmapped mount on which files of the given owner belong
// to the sandbox's uid and gid. Other owners are mapped too, because the kernel refuses
// writes to files with an unmapped owner. They map to ids that no command has.
func (m Map) Owning(ownerUID, ownerGID, uid, gid uint32) Map {
	hostUID, _ := m.UIDs.ToHost(uid)
	hostGID, _ := m.GIDs.ToHost(gid)
	return Map{Shifted, m.UIDs.owning(ownerUID, hostUID), m.GIDs.owning(ownerGID, hostGID)}
}

// owning maps owner to command. The sandbox's other users get ids on disk too, since the kernel
// answers EOVERFLOW to a user without one, even where the permissions refuse the write. Those are
// not their host ids, which own the state directories of other sandboxes.
func (rs Ranges) owning(owner, command uint32) Ranges {
	onDisk := around(owner, command, strangerBase)
	// Each is an id of the sandbox, or else at least Count.
	ownerWas, commandIs := owner-othersBase, command-shiftBase
	if ownerWas < Count && commandIs < Count && ownerWas != commandIs {
		// An earlier command has given the grant to another user, so the two swap.
		onDisk = append(onDisk, Range{othersBase + commandIs, shiftBase + ownerWas, 1})
	}
	from := uint32(0)
	for _, taken := range []uint32{min(ownerWas, commandIs, Count), min(max(ownerWas, commandIs), Count), Count} {
		if taken > from {
			onDisk = append(onDisk, Range{othersBase + from, shiftBase + from, taken - from})
		}
		from = taken + 1
	}
	for _, r := range rs {
		// Widen's ids own no state directory, so they stay as they are.
		if r.Host >= wideBase && owner-r.Host >= r.Count {
			onDisk = append(onDisk, Range{r.Host, r.Host, r.Count})
		}
	}
	return onDisk
}

// subordinate returns the start of the caller's first range in file that is long enough.
// It returns false if there is none, or if tool is not installed.
func subordinate(file, tool string) (uint32, bool) {
	data, err := os.ReadFile(file)
	if err != nil {
		return 0, false
	}
	number, name := strconv.Itoa(os.Geteuid()), Caller().Name
	for line := range strings.Lines(string(data)) {
		f := strings.Split(strings.TrimSpace(line), ":")
		if len(f) != 3 || f[0] != number && f[0] != name {
			continue
		}
		start, errStart := strconv.ParseUint(f[1], 10, 32)
		count, errCount := strconv.ParseUint(f[2], 10, 32)
		if errStart == nil && errCount == nil && count >= Count-1 {
			_, err := exec.LookPath(tool)
			return uint32(start), err == nil
		}
	}
	return 0, false
}

// Apply gives m to the new user namespace of process pid.
func (m Map) Apply(ctx context.Context, pid int) error {
	if m.Kind == Subordinate {
		if err := runMapper(ctx, "newuidmap", pid, m.UIDs); err != nil {
			return err
		}
		return runMapper(ctx, "newgidmap", pid, m.GIDs)
	}
	dir := "/proc/" + strconv.Itoa(pid) + "/"
	if m.Kind == Single {
		if err := os.WriteFile(dir+"setgroups", []byte("deny"), 0); err != nil {
			return err
		}
	}
	if err := os.WriteFile(dir+"uid_map", []byte(m.UIDs.String()), 0); err != nil {
		return err
	}
	return os.WriteFile(dir+"gid_map", []byte(m.GIDs.String()), 0)
}

func runMapper(ctx context.Context, tool string, pid int, rs Ranges) error {
	args := append([]string{strconv.Itoa(pid)}, strings.Fields(rs.String())...)
	if out, err := exec.CommandContext(ctx, tool, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", tool, err, bytes.TrimSpace(out))
	}
	return nil
}

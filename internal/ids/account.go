package ids

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// Account is a line of a passwd file.
type Account struct {
	Name     string
	UID, GID uint32
	Home     string
}

// Accounts parses a passwd file, skipping lines that it cannot read. The
// standard os/user would link cgo into every importer.
func Accounts(passwd []byte) []Account {
	var all []Account
	for line := range strings.Lines(string(passwd)) {
		f := strings.Split(strings.TrimSpace(line), ":")
		if len(f) < 6 {
			continue
		}
		uid, errUID := strconv.ParseUint(f[2], 10, 32)
		gid, errGID := strconv.ParseUint(f[3], 10, 32)
		if errUID == nil && errGID == nil {
			all = append(all, Account{f[0], uint32(uid), uint32(gid), f[5]})
		}
	}
	return all
}

// Caller is the calling user. Name and Home are empty when /etc/passwd does
// not list it.
var Caller = sync.OnceValue(func() Account {
	me := Account{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	passwd, _ := os.ReadFile("/etc/passwd")
	for _, a := range Accounts(passwd) {
		if a.UID == me.UID {
			me.Name, me.Home = a.Name, a.Home
			break
		}
	}
	return me
})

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

var hostAccounts = sync.OnceValue(func() []Account {
	passwd, _ := os.ReadFile("/etc/passwd")
	return Accounts(passwd)
})

// Host returns a user of the host's. Name and Home are empty when /etc/passwd
// does not list it.
func Host(uid uint32) Account {
	for _, a := range hostAccounts() {
		if a.UID == uid {
			return a
		}
	}
	return Account{UID: uid}
}

// Caller is the calling user.
var Caller = sync.OnceValue(func() Account {
	me := Host(uint32(os.Geteuid()))
	me.GID = uint32(os.Getegid())
	return me
})

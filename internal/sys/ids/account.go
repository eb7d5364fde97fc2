package ids

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/user"
)

// Account is an entry of a passwd(5) file.
type Account struct {
	Name     string
	UID, GID uint32
	Home     string
}

// Database holds the contents of a passwd(5) and a group(5) file, which are
// either the host's or an image's. Malformed lines are skipped.
//
// The standard os/user cannot read an image's files, and would link cgo into
// every importer.
type Database struct{ Passwd, Group []byte }

// The longest lines that github.com/moby/sys/user accepts.
const (
	maxPasswdLine = bufio.MaxScanTokenSize
	maxGroupLine  = 1 << 20
)

// usableLines drops the lines of file that are too long or have too few fields.
// The parser rejects a whole file for one long line, which would hide every
// other account in it.
func usableLines(file []byte, minFields, maxLength int) io.Reader {
	var kept bytes.Buffer
	for line := range bytes.Lines(file) {
		if len(line) < maxLength && bytes.Count(line, []byte(":"))+1 >= minFields {
			kept.Write(line)
		}
	}
	return &kept
}

// wideLine is an entry with an id of 2^31 or more. The library skips those, but Linux
// allows them and some directory services assign them. A caller who lost their entry
// would also lose the default masks in their home directory.
type wideLine struct {
	fields []string
	ids    []uint32
}

// wideLines finds those entries. Each has count ids, from its third field on.
func wideLines(file []byte, count, minFields int) (wide []wideLine) {
	for text := range strings.Lines(string(file)) {
		line := wideLine{fields: strings.Split(strings.TrimSpace(text), ":")}
		if len(line.fields) < minFields || strings.HasPrefix(line.fields[0], "#") {
			continue
		}
		for _, field := range line.fields[2 : 2+count] {
			if id, err := strconv.ParseUint(field, 10, 32); err == nil {
				line.ids = append(line.ids, uint32(id))
			}
		}
		if len(line.ids) == count && slices.Max(line.ids) > math.MaxInt32 {
			wide = append(wide, line)
		}
	}
	return wide
}

// parseAccounts parses a passwd file.
func parseAccounts(passwd []byte) []Account {
	users, _ := user.ParsePasswd(usableLines(passwd, 6, maxPasswdLine)) // only a long line could fail
	accounts := make([]Account, len(users))
	for i, u := range users {
		accounts[i] = Account{u.Name, uint32(u.Uid), uint32(u.Gid), u.Home}
	}
	for _, line := range wideLines(passwd, 2, 6) {
		accounts = append(accounts, Account{line.fields[0], line.ids[0], line.ids[1], line.fields[5]})
	}
	return accounts
}

func (d Database) groups(match func(user.Group) bool) []user.Group {
	groups, _ := user.ParseGroupFilter(usableLines(d.Group, 3, maxGroupLine), match) // only a long line could fail
	for _, line := range wideLines(d.Group, 1, 4) {
		group := user.Group{Name: line.fields[0], Gid: int(line.ids[0]), List: strings.Split(line.fields[3], ",")}
		if match(group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// ByName returns the first account with the given name.
func (d Database) ByName(name string) (Account, bool) {
	return d.find(func(a Account) bool { return a.Name == name })
}

// ByUID returns the first account with the given uid.
func (d Database) ByUID(uid uint32) (Account, bool) {
	return d.find(func(a Account) bool { return a.UID == uid })
}

func (d Database) find(match func(Account) bool) (Account, bool) {
	accounts := parseAccounts(d.Passwd)
	if i := slices.IndexFunc(accounts, match); i >= 0 {
		return accounts[i], true
	}
	return Account{}, false
}

// GroupID returns the id of the first group with the given name.
func (d Database) GroupID(name string) (uint32, bool) {
	groups := d.groups(func(g user.Group) bool { return g.Name == name })
	if len(groups) == 0 {
		return 0, false
	}
	return uint32(groups[0].Gid), true
}

// GroupsOf returns the supplementary groups of the named user, without duplicates.
func (d Database) GroupsOf(name string) []uint32 {
	var gids []uint32
	for _, g := range d.groups(func(g user.Group) bool { return slices.Contains(g.List, name) }) {
		if gid := uint32(g.Gid); !slices.Contains(gids, gid) {
			gids = append(gids, gid)
		}
	}
	return gids
}

// LookUpHost resolves "user[:group]" against the host's /etc/passwd and
// /etc/group. Each part is a name, or a number below 2^31. A number need not be
// listed: an unlisted uid gets an empty Name, and a gid equal to the uid.
func LookUpHost(userAndGroup string) (Account, error) {
	// A file that cannot be read lists nobody.
	passwd, _ := os.ReadFile("/etc/passwd")
	group, _ := os.ReadFile("/etc/group")
	return Database{passwd, group}.lookUp(userAndGroup)
}

func (d Database) lookUp(userAndGroup string) (Account, error) {
	name, group, hasGroup := strings.Cut(userAndGroup, ":")
	var account Account
	var listed bool
	if uid, numeric := parseID(name); numeric {
		account, listed = d.ByUID(uid)
		if !listed {
			account = Account{UID: uid, GID: uid}
		}
	} else {
		account, listed = d.ByName(name)
		if !listed {
			return Account{}, fmt.Errorf("no user %q in /etc/passwd", name)
		}
	}
	if !hasGroup {
		return account, nil
	}
	gid, ok := parseID(group)
	if !ok {
		gid, ok = d.GroupID(group)
	}
	if !ok {
		return Account{}, fmt.Errorf("no group %q in /etc/group", group)
	}
	account.GID = gid
	return account, nil
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 31)
	return uint32(id), err == nil
}

var hostPasswd = sync.OnceValue(func() Database {
	passwd, _ := os.ReadFile("/etc/passwd")
	return Database{Passwd: passwd}
})

// Host returns the host's account for uid. Name and Home are empty when
// /etc/passwd does not list it.
func Host(uid uint32) Account {
	account, _ := hostPasswd().ByUID(uid)
	account.UID = uid
	return account
}

// Caller returns the calling user's account, with the effective gid of the process.
func Caller() Account {
	me, _ := caller()
	return me
}

var caller = PerUser(func() (Account, error) {
	me := Host(uint32(os.Geteuid()))
	me.GID = uint32(os.Getegid())
	return me, nil
})

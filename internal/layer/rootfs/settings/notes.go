package settings

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// omissions is what the files read so far have lost. It makes a few notes, however many files
// there are, because most commands have nothing to do with any of them.
type omissions struct {
	credentialsIn []string // files
	refusing      []string // hosts whose credentials were left out
	otherSettings []string
	localPorts    []string // those of the caller's localhost that settings name
}

func (f *filter) dropCredential() (string, bool) {
	f.lostCredential = true
	return "", false
}

func (f *filter) dropOther(key string) (string, bool) {
	f.others = addFew(f.others, key)
	return "", false
}

// dropCommand names the key, since the user may miss a command that only seemed to be secret.
func (f *filter) dropCommand(key string) (string, bool) {
	f.lostCredential = true
	return f.dropOther(key)
}

func (f *filter) noteHost(host string) {
	f.lostCredential = true
	if isHost(host) && !hasKnownToken(host) {
		f.refusing = addFew(f.refusing, host)
	}
}

// noteHostOf takes a URL, which may lack its scheme.
func (f *filter) noteHostOf(url string) {
	if _, address, ok := strings.Cut(url, "//"); ok {
		_, host := cleanAddress("https", address)
		f.noteHost(host)
	}
}

// noteLocalPorts looks in a value for URLs on the caller's localhost that commands cannot reach.
func (c *carrier) noteLocalPorts(text string) {
	for start, end := nextURL(text); start >= 0 && !c.HostNetwork; start, end = nextURL(text) {
		u, err := url.Parse(text[start:end])
		text = text[end:]
		if err != nil || !isLocalhost(u) {
			continue
		}
		port, err := strconv.Atoi(u.Port())
		if err != nil {
			port = map[string]int{"http": 80, "https": 443, "ssh": 22, "git": 9418}[u.Scheme[strings.IndexByte(u.Scheme, '+')+1:]]
		}
		if port > 0 && port < 1<<16 && !slices.Contains(c.HostPorts, port) {
			c.localPorts = addFew(c.localPorts, strconv.Itoa(port))
		}
	}
}

// isLocalhost is false for http://0.0.0.0/ without a port, with which Maven blocks repositories.
func isLocalhost(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return strings.EqualFold(u.Hostname(), "localhost") || addr.IsLoopback() || addr.IsUnspecified() && u.Port() != ""
}

func addFew(list []string, name string) []string {
	if len(list) >= 30 || len(name) > 200 || slices.Contains(list, name) {
		return list
	}
	return append(list, name)
}

// short spells a path of the caller's home with ~.
func (c *carrier) short(name string) string {
	if rest, ok := strings.CutPrefix(name, c.Home+"/"); ok {
		return "~/" + rest
	}
	return name
}

// report records what was left out, and reports whether anything was.
func (f *filter) report() bool {
	if f.lostCredential {
		f.credentialsIn = addFew(f.credentialsIn, f.short(f.origin))
	}
	if f.others != nil {
		f.otherSettings = append(f.otherSettings, strings.Join(f.others, ", ")+" in "+f.short(f.origin))
	}
	return f.lostCredential || f.others != nil
}

func (c *carrier) writeNotes() {
	if c.credentialsIn != nil {
		note := "the credentials in " + strings.Join(c.credentialsIn, ", ") + " are left out"
		if c.refusing != nil {
			note += ", so " + strings.Join(c.refusing, ", ") + " may answer 401 or 403"
		}
		c.Notes = append(c.Notes, note)
	}
	if c.otherSettings != nil {
		c.Notes = append(c.Notes, "these settings are left out, because they cannot work inside or might be secret: "+strings.Join(c.otherSettings, "; "))
	}
	if c.localPorts != nil {
		c.Notes = append(c.Notes, fmt.Sprintf("your settings name a server on your localhost, which commands cannot reach; allow with %s %s",
			spec.EgressHostPorts, strings.Join(c.localPorts, ",")))
	}
}

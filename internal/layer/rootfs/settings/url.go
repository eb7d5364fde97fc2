package settings

import (
	"net/url"
	"slices"
	"strings"
)

// removed stands for a part of a URL that was a credential. Dropping the whole setting would
// send the tool back to the public registry, where anyone can publish under a private name.
const removed = "removed"

// cleanURLs removes the credentials from each URL in text. It also returns the text around
// the URLs, and the hosts of those that had credentials.
func cleanURLs(text string) (clean, rest string, hosts []string) {
	if !strings.Contains(text, "://") {
		return text, text, nil
	}
	var out, around strings.Builder
	for {
		start, end := nextURL(text)
		if start < 0 {
			break
		}
		scheme, address, _ := strings.Cut(text[start:end], "://")
		cleaned, host := cleanAddress(scheme, address)
		// An "@" that follows may end a password with a space in it.
		following := text[end:]
		if next, _ := nextURL(following); next >= 0 && (host != "" || cleaned == address) {
			following = following[:next]
		}
		if (hosts != nil || cleaned != address || strings.Contains(address, ":")) && strings.Contains(following, "@") {
			cleaned, host, end = removed+".invalid/", "", len(text)
		}
		if cleaned != address {
			hosts = append(hosts, host)
		}
		out.WriteString(text[:start] + scheme + "://" + cleaned)
		around.WriteString(text[:start] + " ")
		text = text[end:]
	}
	return out.String() + text, around.String() + text, hosts
}

// nextURL finds the first URL in text. Commas and bars separate URLs in lists such as GOPROXY,
// but may also be part of a password.
func nextURL(text string) (start, end int) {
	colon := strings.Index(text, "://")
	if colon < 0 {
		return -1, -1
	}
	start, end = schemeStart(text, colon), len(text)
	for i := colon + 3; i < end; i++ {
		if strings.IndexByte(" \t\r\n", text[i]) >= 0 {
			end = i
		} else if strings.HasPrefix(text[i:], "://") {
			if before := schemeStart(text, i) - 1; text[before] == ',' || text[before] == '|' {
				end = before
			}
		}
	}
	for _, last := range []string{",direct", "|direct", ",off", "|off", `"`, "'"} {
		if end-len(last) > colon+2 && strings.HasSuffix(text[:end], last) {
			end -= len(last)
		}
	}
	return start, end
}

func schemeStart(text string, colon int) int {
	start := colon
	for start > 0 && colon-start < 15 && (isAlnum(text[start-1]) || text[start-1] == '+') {
		start--
	}
	return start
}

// cleanAddress cleans what follows a URL's "://". The host is empty if there is no valid one.
func cleanAddress(scheme, address string) (clean, host string) {
	if address == "" || scheme == "file" && address[0] == '/' && !hasKnownToken(address) && !strings.ContainsAny(address, "?#") {
		return address, ""
	}
	end := strings.IndexAny(address+"/", "/?#")
	host, rest := address[:end], address[end:]
	user := ""
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		// In ssh://git@host the user is only an account's name. With other schemes, a user
		// without a password is often a token.
		if name := host[:at]; strings.HasSuffix(scheme, "ssh") && !strings.ContainsAny(name, ":%@") && !holdsSecret(name) {
			user = name + "@"
		}
		host = host[at+1:]
	} else if at := strings.LastIndex(host, "%40"); at >= 0 {
		host = host[at+3:]
	}
	if !isHost(host) || hasKnownToken(host) || endsPassword(rest) {
		return removed + ".invalid/", ""
	}
	segments := strings.Split(rest[:strings.IndexAny(rest+"?", "?#")], "/")
	for i := 1; i < len(segments); i++ {
		if isTokenSegment(host, segments, i) {
			segments[i] = removed
		}
	}
	return user + host + strings.Join(segments, "/"), host
}

// isHost reports whether text is a name or an address, with or without a port. Git allows a
// wildcard in it.
func isHost(text string) bool {
	name := text
	if i := strings.LastIndexByte(text, ':'); i >= 0 && len(text)-i <= 6 && strings.Trim(text[i+1:], "0123456789") == "" {
		name = text[:i]
	}
	if len(name) > 2 && name[0] == '[' && name[len(name)-1] == ']' {
		return strings.Trim(name[1:len(name)-1], "0123456789abcdefABCDEF:.") == ""
	}
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool { return r < 128 && notAlnum(r) && !strings.ContainsRune(".-_*", r) })
}

// endsPassword reports whether a URL's path or query has an "@" that may end a password with an
// unescaped "/" in it. That is any but those of npm's scopes and of Azure's views of a feed.
func endsPassword(rest string) bool {
	rest = strings.ReplaceAll(rest, "%40", "@")
	_, feed, azure := strings.Cut(rest, "/_packaging/")
	if azure {
		rest = rest[:len(rest)-len(feed)] + strings.Replace(feed, "@", "", 1)
	}
	parts := strings.Split(rest, "@")
	for i := 1; i < len(parts); i++ {
		after, _, _ := strings.Cut(parts[i], "/")
		if !strings.HasSuffix(parts[i-1], "/") || strings.ContainsAny(after, ".:") {
			return true
		}
	}
	return false
}

func isTokenSegment(host string, segments []string, i int) bool {
	segment, err := url.PathUnescape(segments[i])
	if err != nil {
		return true
	}
	before := strings.ToLower(segments[i-1])
	switch {
	case segment == "":
		return false
	case before == "t", before == "priv", listed("auth token tokens key apikey secret", before): // as conda, MyGet and others have it
		return true
	case i == 1 && host == "dl.cloudsmith.io":
		return segment != "public" && segment != "basic"
	case i == 1 && strings.HasSuffix(host, ".fury.io"):
		return len(segments) > 2 && segments[2] != ""
	case before == "_packaging", i+1 < len(segments) && segments[i+1] == "_packaging": // Azure's ids are not secret
		return hasKnownToken(segment)
	}
	joined := strings.Join(strings.FieldsFunc(segment, notAlnum), "")
	mixed := joined != strings.ToLower(joined) && joined != strings.ToUpper(joined)
	hex := len(joined) >= 20 && strings.Trim(joined, "0123456789abcdefABCDEF") == ""
	return hex || mixed && looksRandom(joined) || holdsSecret(segment) || slices.ContainsFunc([]byte(segment), func(c byte) bool { return c == ';' || c == '=' })
}

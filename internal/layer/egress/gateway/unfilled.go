package gateway

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
)

// This file reports placeholders that go to their secret's host as they are. The request is
// still sent, and the server will probably answer that the key is wrong.

// plainParam matches the names that advice may repeat.
var plainParam = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.\[\]$-]{1,100}$`) })

// tellUnfilled reports the placeholders that are left in a request's head, and has its body
// report those that pass later.
func (x *exchange) tellUnfilled(out *http.Request) {
	for _, s := range x.secrets {
		if strings.Contains(out.URL.Path, s.placeholder) {
			x.unfilled(s, "in the path, where no secret goes", spec.Advice{})
		}
		for pair := range strings.SplitSeq(out.URL.RawQuery, "&") {
			if before, _, found := strings.Cut(pair, s.placeholder); found {
				x.unfilledParam(s, "query", lastKey(before))
			}
		}
		for name, values := range out.Header {
			// A client copies an earlier URL into Referer by itself.
			if name != "Referer" && slices.ContainsFunc(values, func(v string) bool { return strings.Contains(v, s.placeholder) }) {
				x.unfilled(s, fmt.Sprintf("in the header %s, which is not among the secret's headers", printable(name)), spec.Advice{})
			}
		}
	}
	kind, _ := bodyType(out)
	if out.Body != nil && len(x.secrets) > 0 && (kind == urlEncoded || kind == multipartForm || strings.HasSuffix(kind, "json")) {
		out.Body = &watchedBody{ReadCloser: out.Body, x: x, kind: kind, told: map[string]bool{}}
	}
}

// lastKey returns the name of the URL-encoded pair in whose value text ends, or "".
func lastKey(text string) string {
	key, _, ok := strings.Cut(text[strings.LastIndexByte(text, '&')+1:], "=")
	name, err := url.QueryUnescape(key)
	if !ok || err != nil {
		return ""
	}
	return name
}

func (x *exchange) unfilledParam(s secret, place, name string) {
	takes := func(other secret) bool { return other.env == s.env && slices.Contains(other.params, name) }
	switch {
	case !plainParam().MatchString(name):
		x.unfilled(s, "in a "+place+", outside any parameter that could take it", spec.Advice{})
	case slices.ContainsFunc(x.secrets, takes):
		x.unfilled(s, fmt.Sprintf("in the %s's parameter %s, beside a semicolon or beyond a form's first %d MiB", place, name, maxForm>>20), spec.Advice{})
	default:
		x.unfilled(s, fmt.Sprintf("in the %s's parameter %s; let the secret go there only if that is where the API takes its key", place, name),
			spec.Advice{Kind: spec.AllowSecretParam, Name: s.env + "=" + name})
	}
}

func (x *exchange) unfilled(s secret, where string, advice spec.Advice) {
	if !x.secure {
		where, advice = "over plain HTTP, and secrets go only over HTTPS", spec.Advice{}
	}
	x.client.a.refuse(x.client.source(), &refusal{target: x.target, why: "the placeholder of " + s.env + " was sent as it is, " + where, advice: advice})
}

// watchedBody reports the placeholders in a body as it streams, once for each secret.
type watchedBody struct {
	io.ReadCloser
	x    *exchange
	kind string
	seen []byte // the end of what has been read
	told map[string]bool
}

// lookBack is how far before a placeholder its field's name is searched for.
const lookBack = 1 << 10

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.seen = append(b.seen, p[:n]...)
	keep := 0
	for _, s := range b.x.secrets {
		keep = max(keep, len(s.placeholder)+lookBack)
		if !b.told[s.placeholder] {
			b.told[s.placeholder] = b.search(s)
		}
	}
	b.seen = append(b.seen[:0], b.seen[max(len(b.seen)-keep, 0):]...)
	return n, err
}

// search reports s if b.seen holds it as a value. Inside a longer text, such as a log that is
// being uploaded, a placeholder is not meant as a key.
func (b *watchedBody) search(s secret) bool {
	switch b.kind {
	case urlEncoded:
		if before, _, found := bytes.Cut(b.seen, []byte(s.placeholder)); found {
			b.x.unfilledParam(s, "form", lastKey(string(before)))
			return true
		}
	case multipartForm:
		if before, _, found := bytes.Cut(b.seen, []byte("\r\n\r\n"+s.placeholder+"\r\n--")); found {
			b.x.unfilledParam(s, "form", fieldName(string(before[bytes.LastIndex(before, []byte("\n--"))+1:])))
			return true
		}
	default:
		if bytes.Contains(b.seen, []byte(`"`+s.placeholder+`"`)) {
			b.x.unfilled(s, "in a JSON body, where no secret goes", spec.Advice{})
			return true
		}
	}
	return false
}

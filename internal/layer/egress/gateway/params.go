package gateway

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/scrub"
)

// This file puts secrets into the parameters that they name, in a query or a form.

const (
	// maxForm is how much of a form is searched. The rest streams through unchanged.
	maxForm = 1 << 20
	// maxForms is how many of a sandbox's forms are held in memory at a time.
	maxForms = 64

	urlEncoded    = "application/x-www-form-urlencoded"
	multipartForm = "multipart/form-data"
)

// fillPairs replaces placeholders in a query or a URL-encoded form. Every other byte stays,
// since a request may be signed.
func fillPairs(text string, secrets []secret) string {
	var out strings.Builder
	for pair := range strings.SplitAfterSeq(text, "&") {
		// Some servers also split at ";", and would find the secret under another name.
		if key, value, ok := strings.Cut(pair, "="); ok && !strings.Contains(pair, ";") {
			name, _ := url.QueryUnescape(key)
			for _, s := range secrets {
				if slices.Contains(s.params, name) && strings.Contains(value, s.placeholder) {
					value = strings.ReplaceAll(value, s.placeholder, scrub.Escape(s.value.Reveal()))
					pair = key + "=" + value
				}
			}
		}
		out.WriteString(pair)
	}
	return out.String()
}

// fillParts replaces each field of a multipart form that is a placeholder and no more. text
// may end anywhere. mime/multipart cannot do this, since it does not keep the bytes.
func fillParts(text, boundary string, secrets []secret) string {
	delimiter := "\r\n--" + boundary
	parts := strings.Split("\r\n"+text, delimiter)
	for i := 1; i < len(parts)-1; i++ {
		head, value, _ := strings.Cut(parts[i], "\r\n\r\n")
		for _, s := range secrets {
			if value == s.placeholder && slices.Contains(s.params, fieldName(head)) {
				parts[i] = head + "\r\n\r\n" + s.value.Reveal()
			}
		}
	}
	return strings.Join(parts, delimiter)[2:]
}

// fieldName returns the name in a part's head, which starts with the end of the boundary's
// line. It is empty for a file, and for a part that is no field of a form.
func fieldName(head string) string {
	_, head, _ = strings.Cut(head, "\r\n")
	header, err := textproto.NewReader(bufio.NewReader(strings.NewReader(head + "\r\n\r\n"))).ReadMIMEHeader()
	values := header.Values("Content-Disposition")
	if err != nil || len(values) != 1 {
		return ""
	}
	disposition, params, _ := mime.ParseMediaType(values[0])
	if _, isFile := params["filename"]; isFile || disposition != "form-data" {
		return ""
	}
	return params["name"]
}

// bodyType returns the media type of a body that the gateway can read, or "".
func bodyType(r *http.Request) (kind, boundary string) {
	if r.ContentLength == 0 || len(r.Header.Values("Content-Type")) != 1 || r.Header.Get("Content-Encoding") != "" {
		return "", ""
	}
	kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return kind, params["boundary"]
}

// fillForm replaces r's body, if that is a form which may take a secret. Call done once the
// request is served.
func (w *web) fillForm(r *http.Request, secrets []secret) (done func(), err error) {
	kind, boundary := bodyType(r)
	asked := slices.ContainsFunc(secrets, func(s secret) bool { return len(s.params) > 0 })
	if !asked || kind != urlEncoded && (kind != multipartForm || boundary == "") {
		return func() {}, nil
	}
	select {
	case w.forms <- struct{}{}:
	case <-r.Context().Done():
		return func() {}, r.Context().Err()
	}
	body := &filledBody{Closer: r.Body, rest: r.Body, slots: w.forms}
	head, err := io.ReadAll(io.LimitReader(r.Body, maxForm+1))
	if err != nil {
		return body.release, worded("the client's request broke off")
	}
	filled := string(head)
	// A form of nothing but placeholders would otherwise grow by the ratio of their sizes.
	if growth(filled, secrets) > maxForm {
		return body.release, worded(fmt.Sprintf("its secrets would add more than %d MiB to the form", maxForm>>20))
	}
	if kind == multipartForm {
		filled = fillParts(filled, boundary, secrets)
	} else {
		whole := len(head)
		if whole > maxForm {
			whole = bytes.LastIndexByte(head, '&') + 1
		}
		filled = fillPairs(filled[:whole], secrets) + filled[whole:]
	}
	if r.ContentLength > 0 {
		r.ContentLength += int64(len(filled) - len(head))
	}
	body.head, r.Body = filled, body
	return body.release, nil
}

// growth returns at least what the secrets would add to text.
func growth(text string, secrets []secret) (size int) {
	for _, s := range secrets {
		if n := strings.Count(text, s.placeholder); n > 0 {
			size += n * len(scrub.Escape(s.value.Reveal()))
		}
	}
	return size
}

// filledBody is a form whose start is in memory.
type filledBody struct {
	io.Closer
	head  string
	rest  io.Reader
	slots chan struct{}
	freed sync.Once
}

func (b *filledBody) Read(p []byte) (int, error) {
	if b.head == "" {
		return b.rest.Read(p)
	}
	n := copy(p, b.head)
	if b.head = b.head[n:]; b.head == "" {
		b.head = "" // lets go of the array
		b.release()
	}
	return n, nil
}

// release gives up the form's place among the maxForms.
func (b *filledBody) release() { b.freed.Do(func() { <-b.slots }) }

// restoreLinks puts whole placeholders in the URLs that a client will follow. A mask has the
// length of the text that it hides, and so might not be replaced again.
func restoreLinks(h http.Header, secrets []secret) {
	for _, s := range secrets {
		if len(s.params) == 0 {
			continue
		}
		value := s.value.Reveal()
		restorer := strings.NewReplacer("="+scrub.Escape(value), "="+s.placeholder, "="+url.QueryEscape(value), "="+s.placeholder)
		for _, name := range []string{"Location", "Link"} {
			for i, link := range h[name] {
				h[name][i] = restorer.Replace(link)
			}
		}
	}
}

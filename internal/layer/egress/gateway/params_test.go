package gateway

import (
	"bytes"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/spec"
)

// awkward needs escaping in a URL, and grows by it.
const awkward = "p+q/r=s&t u~v*w!-0123456789"

func withParams(p egress.Policy, value string, params ...string) egress.Policy {
	p.Secrets = []egress.Secret{{Env: "KEY", Value: egress.NewValue(value), Hosts: []string{"api.test"}, Params: params}}
	return p
}

// post returns the response's body.
func (r *rig) post(url, kind string, body io.Reader) string {
	r.t.Helper()
	res, err := r.client.Post(url, kind, body)
	if err != nil {
		r.t.Fatal(err)
	}
	defer res.Body.Close()
	text, _ := io.ReadAll(res.Body)
	return string(text)
}

// keyChecker says which parameters hold secret, and how long "text" is.
func keyChecker(secret string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "key=%t text=%t %d", r.FormValue("key") == secret, strings.Contains(r.FormValue("text"), secret), len(r.FormValue("text")))
		// After an earlier answer, the gateway might not have seen all of a body that is no form.
		_, _ = io.Copy(io.Discard, r.Body)
	})
}

func multipartOf(fields ...string) (kind, body string) {
	var b bytes.Buffer
	form := multipart.NewWriter(&b)
	for i := 0; i < len(fields); i += 2 {
		_ = form.WriteField(fields[i], fields[i+1])
	}
	form.Close()
	return form.FormDataContentType(), b.String()
}

func TestSecretInParameters(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(keyChecker(awkward))
	at, long := "https://api.test:"+port+"/", strings.Repeat("a", maxForm)
	for _, http2 := range []bool{false, true} {
		r := proxied(t, withParams(w.Policy("*:"+port), awkward, "key"))
		r.client.Transport.(*http.Transport).ForceAttemptHTTP2 = http2
		kind, parts := multipartOf("key", r.token, "text", long)
		for name, c := range map[string]struct{ kind, body, want string }{
			"a form":      {urlEncoded + "; charset=UTF-8", "text=ab&key=" + r.token, "key=true text=false 2"},
			"a long form": {urlEncoded, "key=" + r.token + "&text=" + long, fmt.Sprint("key=true text=false ", maxForm)},
			"multipart":   {kind, parts, fmt.Sprint("key=true text=false ", maxForm)},
		} {
			sized, chunked := strings.NewReader(c.body), io.MultiReader(strings.NewReader(c.body))
			for _, body := range []io.Reader{sized, chunked} {
				if got := r.post(at, c.kind, body); got != c.want {
					t.Errorf("%s from a %T: got %q", name, body, got)
				}
			}
		}
		wantText(t, r.get(at+"?a=%zz&key="+r.token), "key=true")
		wantText(t, r.get("https://other.test:"+port+"/?key="+r.token), "key=false")
		if told := r.denialText(); told != "" {
			t.Errorf("denials: %s", told)
		}

		wantText(t, r.get(at+"?key="+r.token+"&text="+r.token), "key=true text=false")
		wantText(t, r.post(at, urlEncoded, strings.NewReader("text="+long+"&key="+r.token)), "key=false")
		r.wantDenial("[--secret-param KEY=text]", "first 1 MiB")
		if told := r.denialText() + r.log.String(); strings.Contains(told, "0123456789") {
			t.Errorf("the secret is in: %s", told)
		}
	}
}

func TestUnfilledPlaceholdersAreReported(t *testing.T) {
	w := newWorld(t)
	secure, plain := w.HTTPS(keyChecker(key)), w.HTTP(keyChecker(key))
	at := "https://api.test:" + secure + "/"
	for want, send := range map[string]func(*rig) string{
		"query's parameter key": func(r *rig) string { return r.get(at + "?key=" + r.token) },
		"form's parameter key": func(r *rig) string {
			return r.post(at, urlEncoded, iotest.OneByteReader(strings.NewReader("a=b&key="+r.token)))
		},
		"[--secret-param KEY=key]": func(r *rig) string {
			kind, body := multipartOf("a", "b", "key", r.token)
			return r.post(at, kind, strings.NewReader(body))
		},
		"JSON body":   func(r *rig) string { return r.post(at, "application/json", strings.NewReader(`{"key":"`+r.token+`"}`)) },
		"in the path": func(r *rig) string { return r.get(at + "bot" + r.token) },
		"plain HTTP":  func(r *rig) string { return r.get("http://api.test:" + plain + "/?key=" + r.token) },
	} {
		r := proxied(t, withKey(w.Policy("*:"+secure, "*:"+plain), "api.test"))
		wantText(t, send(r), "key=false")
		r.wantDenial("placeholder of KEY", want)
	}

	r := proxied(t, withParams(w.Policy("*:"+secure, "*:"+plain), key, "key"))
	r.post(at, "application/json", strings.NewReader(`{"log":"KEY=`+r.token+`"}`))
	if told := r.denialText(); told != "" {
		t.Errorf("a placeholder inside a text was reported: %s", told)
	}
	wantText(t, r.post("http://api.test:"+plain, urlEncoded, strings.NewReader("key="+r.token)), "key=false")
	if list := r.denials.List(); len(list) != 1 || list[0].Advice != (spec.Advice{}) {
		t.Errorf("over plain HTTP: %v", list)
	}
}

func TestEchoedParametersAreMasked(t *testing.T) {
	for _, secret := range []string{awkward, "short/1"} {
		w := newWorld(t)
		port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			switch query := r.URL.RawQuery; r.URL.Path {
			case "/moved":
				http.Redirect(rw, r, "/check?"+r.URL.Query().Encode(), http.StatusFound)
			case "/check":
				keyChecker(secret).ServeHTTP(rw, r)
			default:
				lower := regexp.MustCompile(`%..`).ReplaceAllStringFunc(query, strings.ToLower)
				fmt.Fprintln(rw, query, url.QueryEscape(query), lower, strings.ReplaceAll(query, "%2F", "/"), r.URL.Query().Encode())
			}
		}))
		r := proxied(t, withParams(w.Policy("*:"+port), secret, "key"))
		wantText(t, r.get("https://api.test:"+port+"/moved?key="+r.token), "key=true")
		got := r.get("https://api.test:" + port + "/?key=" + r.token)
		if strings.Count(got, "sandbox") != 5 || strings.Contains(got, "0123456789") || strings.Contains(got, "short") {
			t.Errorf("got %s", got)
		}
	}
}

func TestPlaceholderPrefix(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	port := w.HTTPS(seen)
	p := withKey(w.Policy("*:"+port), "api.test")
	if token := newRig(t, p, nil).token; strings.HasPrefix(token, key[:3]) {
		t.Errorf("the placeholder %s took its start from the secret", token)
	}
	p.Secrets = append(p.Secrets, egress.Secret{Env: "KEY", Prefix: "xoxb-"})
	r := proxied(t, p)
	if !regexp.MustCompile(`^xoxb-[a-z0-9]+$`).MatchString(r.token) || len(r.token) != len(key) {
		t.Errorf("the placeholder is %s", r.token)
	}
	r.get("https://api.test:"+port, "X-Key", r.token)
	if !strings.Contains(seen.String(), key) {
		t.Errorf("the server saw %s", seen)
	}
	if err := (Told{Placeholders: r.g.Placeholders()}).check(); err != nil {
		t.Errorf("a fork could not inherit it: %v", err)
	}

	for want, bad := range map[string]egress.Secret{
		"whole secret":             {Env: "KEY", Prefix: key},
		"up to 64":                 {Env: "KEY", Prefix: "a b"},
		"parameter's name":         {Env: "KEY", Params: []string{"a=b"}},
		"no secret is named OTHER": {Env: "OTHER", Params: []string{"key"}},
		"its value is empty":       {Env: "KEY"},
	} {
		p := withKey(egress.Policy{}, "api.test")
		p.Secrets = append(p.Secrets, bad)
		_, err := New(p, Options{})
		wantText(t, fmt.Sprint(err), want)
	}
}

package gateway

import (
	"fmt"
	"strings"
	"testing"
)

func TestProxyWordsThatMeanNone(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	port, ambient := w.HTTP(new(witness)), w.HTTP(seen)
	t.Setenv("HTTP_PROXY", "http://127.0.0.1:"+ambient)
	for _, word := range []string{"direct", "DIRECT", " Direct\t", "direct://", "None", "no", "OFF", "false", "disabled"} {
		p := w.Policy("a.test:" + port)
		p.Proxy = word
		r := proxied(t, p)
		wantText(t, r.get("http://a.test:"+port), "hello")
		if proxy, err := r.g.proxy.url("http", target{"a.test", 80}); proxy != nil || err != nil {
			t.Errorf("%q chose %v, %v", word, proxy, err)
		}
	}
	if seen.String() != "" {
		t.Errorf("the caller's proxy saw %s", seen)
	}
}

func TestProxySettings(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://ambient.test:1")
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")
	for text, want := range map[string]string{
		" ":                      "http://ambient.test:1",
		" http://p.test:3128 \n": "http://p.test:3128",
		"HTTPS://p.test":         "https://p.test",
		"p.test":                 "http://p.test",
		"unlisted:3128":          "http://unlisted:3128",
		"http://direct":          "http://direct",
		"Squid":                  "http://Squid", // in Hosts
		"drect":                  `error: proxy "drect": it is no host's name`,
		"3128":                   `error: proxy "3128": it is no host's name`,
		"System":                 `error: proxy "System": leave it out`,
		"true":                   `error: proxy "true": leave it out`,
		"PROXY p.test:3128":      `error: proxy "PROXY p.test:3128": want http://HOST:PORT`,
	} {
		p := newWorld(t).Policy()
		p.Proxy, p.Hosts = text, map[string]string{"squid": "127.0.0.1", "system": "127.0.0.1"}
		compiled, err := compile(p)
		got := fmt.Sprint("error: ", err)
		if err == nil {
			proxy, _ := compiled.proxy.url("http", target{"a.test", 80})
			got = fmt.Sprint(proxy)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

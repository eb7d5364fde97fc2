package settings

import (
	"slices"
	"strings"
	"testing"
)

func TestANameWithoutAValueIsNoCredential(t *testing.T) {
	for line, secret := range map[string]bool{
		`if git diff --cached | grep -qi "password="; then exit 1; fi`:     false,
		`grep -E 'api_key=|token=' "$f" && exit 1`:                         false,
		`grep -E "(password=|secret:)" f`:                                  false,
		`grep -q password= file`:                                           false,
		`grep -E 'token=.+|password=[^ ]+|secret=\S+|key=[A-Za-z0-9]{20}'`: false,
		`grep -e "-----BEGIN RSA PRIVATE KEY-----" -e "Bearer " f`:         false,
		`SECRET_PATTERN='password=|token='; has_secret=0; TOKEN=""`:        false,
		`TOKEN="$(cat f)" notify --token "$TOKEN"`:                         false,
		`PASSWORD=hunter2`:                  true,
		`PASSWORD='|hunter2'`:               true,
		`PASSWORD=.hunter2`:                 true,
		`PASSWORD=(hunter2)`:                true,
		`a=token=hunter2`:                   true,
		`send "password="hunter2`:           true,
		`send '{"token": "hunter2"}'`:       true,
		`send -v --token hunter2`:           true,
		`grep -E 'token=|password=hunter2'`: true,
		`send -H "X: Bearer hunter2"`:       true,
	} {
		f := &filter{carrier: &carrier{Host: host(nil)}}
		got := string(f.script("/h/hooks/pre-commit", Source{Mode: 0o755, Data: []byte(line)}))
		if (got != line) != secret || secret != slices.Contains(f.others, "the hook ~/hooks/pre-commit") {
			t.Errorf("the hook %s became %q, with the note %q", line, got, f.others)
		}
	}
	for alias, secret := range map[string]bool{
		`find = log --grep=token`:                              false,
		`find = log --grep token --oneline main`:               false,
		`secrets = log -S password -p`:                         false,
		`leaks = !git diff | grep -E 'api_key=|token=' | less`: false,
		`up = !deploy --token $T`:                              false,
		`token = !echo hunter2`:                                true,
		`a = config github.token hunter2`:                      true,
		`a = !tool login -phunter2`:                            true,
		`a = !grep x f && tool login hunter2`:                  true,
		`a = !echo hunter2 | tool --password-stdin`:            true,
	} {
		key, _, _ := strings.Cut(alias, " ")
		c := Carry(host(memory{"/h/.gitconfig": "[alias]\n" + alias}))
		kept, named := strings.Contains(string(c.Files[".gitconfig"].Content), key+" = "), strings.Contains(strings.Join(c.Notes, "\n"), "alias."+key)
		if kept == secret || named != secret {
			t.Errorf("%s gave %q", alias, everything(c))
		}
	}
}

func TestNotesAreFew(t *testing.T) {
	h := host(memory{
		"/h/.npmrc":                    "registry=http://localhost:4873/\n//localhost:4873/:_authToken=pw\nmine=pw\n",
		"/h/.pip/pip.conf":             "[global]\nindex-url=http://127.0.0.1:3141/\n",
		"/h/.gradle/gradle.properties": "password=pw\nmine=pw\n", "/h/.gradle/init.gradle": "x",
		"/h/.m2/settings.xml": "<settings><servers><server><id>a</id></server><server><id>b</id></server></servers>" +
			"<mirrors><mirror><id>b</id><url>https://m.test/</url></mirror></mirrors></settings>",
	}, "GOPROXY=https://a.test,http://[::1],direct")
	h.HostPorts = []int{3141}
	want := []string{
		"in ~/.npmrc, ~/.m2/settings.xml, ~/.gradle/gradle.properties are left out, so localhost:4873, m.test may answer 401 or 403",
		": mine in ~/.npmrc; mine in ~/.gradle/gradle.properties; ~/.gradle/init.gradle",
		" 4873,80",
	}
	if got := Carry(h).Notes; !slices.EqualFunc(got, want, strings.HasSuffix) {
		t.Errorf("got %q", got)
	}
	h.HostNetwork = true
	if got := Carry(h).Notes; len(got) != 2 {
		t.Errorf("with the host's network: %q", got)
	}
}

// readOnly is a Disk on which commands see /h/g.
type readOnly struct{ memory }

func (readOnly) Inside(name string) (string, bool) {
	if name == "/h/g" {
		return name, false
	}
	return "", false
}

func TestAVisibleInstallationIsKept(t *testing.T) {
	for _, spelled := range []string{"~/g", "/h/g", "${HOME}/g"} {
		h := host(nil, "NPM_CONFIG_PREFIX=/h/g", "PIP_TARGET=/h/other")
		h.Disk = readOnly{memory{"/h/.npmrc": "cache=/h/g\nprefix=" + spelled}}
		c := Carry(h)
		if _, got, _ := strings.Cut(string(c.Files[".npmrc"].Content), "\n"); got != "prefix=/h/g\n" || !slices.Equal(c.Env, h.Environ[:1]) {
			t.Errorf("%s gave %q and %q", spelled, got, c.Env)
		}
	}
}

package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
)

func TestSettingsThatCannotHold(t *testing.T) {
	t.Setenv("EMPTY_KEY", "")
	for file, want := range map[string]string{
		"image.platform = 'linux/arm64'":                              "needs an image",
		"vm.vcpus = 2":                                                "no bundle",
		"workspace.copy_on_write = true":                              "no path",
		"landlock.connect_tcp = []":                                   "no port",
		"network.presets = ['cpan']":                                  "cpan",
		"namespaces.hostname = 'a b'":                                 "host name",
		"network.secrets = [{env = 'EMPTY_KEY', hosts = ['a.test']}]": "EMPTY_KEY",
		"network.secrets = [{env = 'sk-hush', hosts = ['a.test']}]":   "never its value",
	} {
		opts, err := mustParse(t, "version = 1\n"+file).Options(t.Context())
		if err == nil {
			_, err = sandbox.New(opts...)
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}

func TestASecretOpensItsHost(t *testing.T) {
	for _, c := range []struct{ allow, host, want string }{
		{"", "a.test", "a.test:443"},
		{"b.test", "a.test:8443", "b.test a.test:8443"},
		{"A.test:8443", "a.test", "A.test:8443"},
	} {
		if got := allowForSecret(strings.Fields(c.allow), c.host); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

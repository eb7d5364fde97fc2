package toolchain

import (
	"bytes"
	"strings"
	"testing"
)

// What is kept of mise's settings is still TOML, and has nothing more to drop. Variables never stay.
func FuzzMiseSettings(f *testing.F) {
	f.Add("min_version = '1'\n[tools]\nnode = ['20', {version = '22', postinstall = 'x'}]\n'npm:a' = 'https://a.test'\n")
	f.Add("\ufeff[settings]\ngithub_token = 'x' # mine\njobs = 4\n[tasks.a]\nrun = 'b'\n")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "hunter") {
			return
		}
		s := Selector{Content: []byte(text + "\n[env]\nA = 'hunter2'\n")}
		s.keepMiseVersions()
		if s.Whole || bytes.Contains(s.Content, []byte("hunter2")) {
			t.Fatalf("whole: %t, kept: %q", s.Whole, s.Content)
		}
		again := Selector{Content: s.Content}
		again.keepMiseVersions()
		if !bytes.Equal(again.Content, s.Content) {
			t.Errorf("%q became %q", s.Content, again.Content)
		}
	})
}

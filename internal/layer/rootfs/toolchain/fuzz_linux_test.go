package toolchain

import (
	"os"
	"strings"
	"testing"
)

// Whatever a program on PATH holds, reading it ends, and shows nothing but programs and code.
func FuzzProgram(f *testing.F) {
	shell, _ := os.ReadFile("/bin/sh")
	f.Add(shell[:min(len(shell), headSize)])
	f.Add([]byte("#!/bin/sh\na=$HOME/${b:-$(dirname \"$0\")}; . ~/notes; exec $a/$c ~/notes ${0%/*}/../notes \"$@\" <~/notes"))
	f.Add([]byte("#!/usr/bin/env -S ~/notes\n"))
	home := f.TempDir()
	if err := os.Mkdir(home+"/bin", 0o755); err != nil {
		f.Fatal(err)
	}
	if err := os.WriteFile(home+"/notes", []byte("hunter2"), 0o644); err != nil {
		f.Fatal(err)
	}
	f.Setenv("PATH", home+"/bin")
	f.Fuzz(func(t *testing.T, program []byte) {
		if err := os.WriteFile(home+"/bin/tool", program, 0o755); err != nil {
			t.Fatal(err)
		}
		found := Find(Config{Homes: []string{home}, System: []string{"/usr", "/etc"}, IsCredential: func(string) bool { return false }})
		for _, place := range found.Places {
			if strings.HasPrefix(home+"/notes", place.Path) {
				t.Errorf("it shows %s", place.Path)
			}
		}
	})
}

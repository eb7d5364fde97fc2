package main

import (
	"os"
	"strings"
	"testing"
)

func TestQuickstart(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/out")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stdout := os.Stdout
	os.Stdout = file
	err = run(t.Context())
	os.Stdout = stdout
	data, _ := os.ReadFile(file.Name())
	if err != nil {
		t.Fatalf("%v\n%s", err, data)
	}

	out := string(data)
	_, held, _ := strings.Cut(out, "Layers that held: ")
	held, _, _ = strings.Cut(held, "\n")
	if !strings.Contains(out, "allowed  write") {
		t.Errorf("the home is not writable:\n%s", out)
	}
	for layer, refusal := range map[string]string{"namespaces": "signal", "landlock": "list", "seccomp": "make"} {
		want := "Left out: " + layer
		if strings.Contains(held, layer) {
			want = "refused  " + refusal
		}
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}

//go:build linux

package main

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestMatrix(t *testing.T) {
	boots, err := parse([]string{"-matrix"})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, c := range boots {
		got = append(got, c.String())
		// A special host's tests must not pass by skipping.
		if special := c.host != ""; slices.Contains(c.mayLack(rootDisk{}), "lab-host") == special {
			t.Errorf("%v may lack %v", c, c.mayLack(rootDisk{}))
		}
	}
	want := []string{
		"Linux 6.12, as root", "Linux 6.1, as root", "Linux 6.12, as nobody", "Linux 6.1, as nobody",
		"Linux 6.12, as nobody, no-landlock", "Linux 6.12, as root, no-userns", "Linux 6.12, as nobody, no-userns",
		"Linux 6.12, as root, systemd",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"-kernel 5.4 .":                    "want 6.1, 6.1-arm64, 6.12, 6.12-arm64-16k or all",
		"-hosts runc,mac":                  `"mac": want all, or some of docker`,
		"-kernel 6.1-arm64 -host docker .": "amd64",
		"-user me .":                       "want root, nobody or all",
		"-host mac .":                      "-host",
		"-mem 2 .":                         "at least 256",
		"-timeout 0 .":                     "positive",
		"-short":                           "name the packages",
	} {
		if _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestPackageClosure(t *testing.T) {
	set := parsePackages("installed\tapp\tamd64\t1\tno\t\tlibc (>= 2),gone | awk, py:any\n" +
		"installed\tlibc\tamd64\t2\tno\t\t,app\n" +
		"installed\tlibc\ti386\t2\tno\t\t,\n" +
		"config-files\tgone\tamd64\t1\tno\t\t,\n" +
		"installed\tmawk\tamd64\t1\tno\tawk (= 1)\t,\n" +
		"installed\tpy\tall\t1\tno\t\t,\n" +
		"installed\tother\tall\t1\tno\t\t,\n")
	chosen := map[string]debianPackage{}
	set.add(chosen, "app")
	if got, want := slices.Sorted(maps.Keys(chosen)), []string{"app:amd64", "libc:amd64", "mawk:amd64", "py:all"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, _, err := set.forGuest(); err == nil || !strings.Contains(err.Error(), "apt-get install kmod") {
		t.Errorf("a host without the required packages: %v", err)
	}
}

func TestFailuresKeepsOnlyWhatFailed(t *testing.T) {
	const output = "=== RUN   TestA\n    a_test.go:1: fine\n--- PASS: TestA (0.1s)\n" +
		"=== RUN   TestB\n    b_test.go:2: got 1\n--- FAIL: TestB (0.1s)\n    --- PASS: TestB/x (0s)\n    --- FAIL: TestB/y (0s)\n" +
		"FAIL\nFAIL\tb\t1s\nPASS\nok  \tc\t1s\n"
	const want = "    b_test.go:2: got 1\n--- FAIL: TestB (0.1s)\n    --- FAIL: TestB/y (0s)\nFAIL\nFAIL\tb\t1s\n"
	if got := failures(output); got != want {
		t.Errorf("got\n%s", got)
	}
}

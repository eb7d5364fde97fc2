// Upstream runs parts of Go's and CPython's own test suites inside a sandbox and
// outside it, as the same ordinary user, and prints each test whose outcome differs.
// It does so for a default sandbox, and for one without namespaces that has
// WithHostScratch. It fails on a difference that is not listed in intended.go.
//
//	go run ./internal/tools/upstream [-run REGEXP] [-setup NAME] [-python PATH] [-v]
//
// Both sides run in a network namespace that has only loopback. If root starts the
// program, the suites run as nobody. Any other user needs user namespaces.
package main

import (
	"flag"
	"fmt"
	"os"
)

var (
	only      = flag.String("run", "", "run only the suites that match `REGEXP`, such as go/os or python/")
	setUpName = flag.String("setup", "", "use only the set-up `NAME`: "+withNamespaces+" or "+withoutNamespaces)
	python    = flag.String("python", "/usr/bin/python3", "a CPython among the system's programs, with its test package")
	verbose   = flag.Bool("v", false, "also print the tests that fail on both sides")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "upstream:", err)
		os.Exit(1)
	}
}

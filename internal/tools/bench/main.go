// Command bench measures the sandbox beside its peers, in one run, and prints
// ratios of medians. Contenders take turns, so that a machine's drift falls on
// all of them alike.
//
//	CGO_ENABLED=0 go run ./internal/tools/bench [-n ROUNDS] [SUITE...]
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
)

// suites is filled by the init of each suite's file.
var suites = map[string]func() error{}

var rounds = flag.Int("n", 300, "rounds of each quick contender")

func main() {
	flag.Parse()
	names := flag.Args()
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(suites))
	}
	status := 0
	for _, name := range names {
		suite, ok := suites[name]
		if !ok {
			fmt.Fprintf(os.Stderr, "bench: no suite %q; there are %v\n", name, slices.Sorted(maps.Keys(suites)))
			os.Exit(2)
		}
		fmt.Printf("== %s\n", name)
		if err := suite(); err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", name, err)
			status = 1
		}
		fmt.Println()
	}
	os.Exit(status)
}

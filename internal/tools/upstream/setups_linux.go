package main

import (
	"errors"
	"slices"

	"github.com/sandbox/sandbox"
)

// setUp is a kind of sandbox in which the suites run.
type setUp struct {
	name    string
	options []sandbox.Option
	// sharesHost says that the suite would meet its own run outside, on a fixed port or in /tmp.
	sharesHost bool
}

func chosenSetUps() ([]setUp, error) {
	chosen := slices.DeleteFunc([]setUp{
		{name: withNamespaces},
		{name: withoutNamespaces, options: []sandbox.Option{sandbox.Without(sandbox.Namespaces), sandbox.WithHostScratch()}, sharesHost: true},
	}, func(s setUp) bool { return *setUpName != "" && s.name != *setUpName })
	if len(chosen) == 0 {
		return nil, errors.New("-setup is neither " + withNamespaces + " nor " + withoutNamespaces)
	}
	return chosen, nil
}

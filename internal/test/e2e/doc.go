// Package e2e tests the library from outside: each test opens real sandboxes
// through the public API and runs commands in them.
//
// The tests whose names start with TestMicroVM and that need a guest run under
// `make test-vm`. Those that need a special kernel set-up run in the lab.
package e2e

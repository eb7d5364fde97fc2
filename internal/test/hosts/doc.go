// Package hosts tests the sandbox command where users run it: in Docker, in pods, on
// an imitation of Ubuntu, and under gVisor. It takes its recipes from docs/hosts.md.
//
// The lab provides each host, so the tests run only through `make test-hosts`.
package hosts

// Package policy reads sandbox policies from files, in the format that
// `sandbox run --policy` takes.
//
// # Load a file
//
// A policy file is TOML:
//
//	version = 1
//
//	[workspace]
//	path = "."
//
//	[limits]
//	memory = "512M"
//	timeout = "5m"
//
// [Load] reads one, and [Policy.Options] turns it into options for sandbox.New.
// In between, a [Policy] is plain data that a program may inspect and change.
// The package never searches for a policy file by itself.
//
// # Check a file in an editor
//
// [Schema] returns the format's JSON Schema.
//
// # Limits
//
// A file may be at most 1 MiB. A policy can grant anything that the program that
// loads it has access to, so trust a policy file only as you would trust a script.
// Settings that are Go values have no key: the logger, and egress.Policy's Ask and
// Resolver. Importing this package also links package oci and its registry client.
package policy

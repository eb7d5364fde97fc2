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
// Nothing here looks for a file unasked.
//
// # Check a file in an editor
//
// [Schema] returns the format's JSON Schema.
//
// # Limits
//
// A file holds at most 1 MiB, and nests no deeper than the format
// does. A policy can grant whatever its loader has, so trust one as you would a
// script. What is code has no key: a logger, and egress.Policy's Ask and
// Resolver. This package links package oci, and with it a registry client.
package policy

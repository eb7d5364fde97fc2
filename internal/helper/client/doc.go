// Package client is the caller's end of a helper: it starts one, sends it plans,
// and hears how its commands end.
package client

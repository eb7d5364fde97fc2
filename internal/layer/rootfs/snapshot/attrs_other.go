//go:build !linux

package snapshot

import "os"

func readAttrs(*os.File) (string, error) { return "", nil }
func writeAttrs(*os.File, string) error  { return nil }
func clearAttrs(*os.File) error          { return nil }

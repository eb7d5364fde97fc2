//go:build !linux

package apparmor

// Replaceable is empty, since only Linux has AppArmor.
func Replaceable(string) string { return "" }

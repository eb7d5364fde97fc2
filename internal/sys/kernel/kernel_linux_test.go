package kernel

import "testing"

func TestAtLeast(t *testing.T) {
	for release, want := range map[string]bool{
		"5.14.0-503.el9": true, "5.15": true, "6.1.0-28-amd64": true,
		"5.13.19": false, "5.4.0": false, "4.19.0": false, "unknown": false,
	} {
		if got := (Name{Release: release}).AtLeast(5, 14); got != want {
			t.Errorf("%s is at least 5.14: got %v", release, got)
		}
	}
}

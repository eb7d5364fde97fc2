package warm

import (
	"os"
	"strconv"
	"testing"
	"time"
)

func TestOldCachesGoUnlessInUse(t *testing.T) {
	base := t.TempDir()
	open := func(workspace string, age time.Duration) *Caches {
		c, err := Open(base, workspace)
		if err == nil {
			err = os.Chtimes(c.dir, time.Time{}, time.Now().Add(-age))
		}
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	has := func(workspace string) bool {
		_, err := os.Stat(place(base, workspace))
		return err == nil
	}
	defer open("/busy", 2*maxAge).Close()
	open("/old", 2*maxAge).Close()
	open("/recent", time.Hour).Close()
	if has("/old") || !has("/busy") || !has("/recent") {
		t.Errorf("old %v, busy %v, recent %v", has("/old"), has("/busy"), has("/recent"))
	}
	for i := range maxWorkspaces {
		open("/"+strconv.Itoa(i), 0).Close()
	}
	if has("/recent") || !has("/0") {
		t.Errorf("recent %v, first of the newest %v", has("/recent"), has("/0"))
	}
}

package backend

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// sleeper takes that long over each write.
type sleeper time.Duration

func (s sleeper) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(s))
	return len(p), nil
}

func TestOutletPatience(t *testing.T) {
	const writes = 5
	for name, c := range map[string]struct {
		set       func(*Outlet)
		delivered int
	}{
		"no limit":                  {func(*Outlet) {}, writes},
		"a limit that each meets":   {func(o *Outlet) { o.Limit(3 * time.Second) }, writes},
		"a limit that one exceeds":  {func(o *Outlet) { o.Limit(time.Second) }, 0},
		"a hurry counts all writes": {func(o *Outlet) { o.Hurry(5 * time.Second) }, 2},
		"a hurry outranks a limit":  {func(o *Outlet) { o.Hurry(5 * time.Second); o.Limit(time.Hour) }, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			o := NewOutlet(sleeper(2 * time.Second))
			c.set(o)
			delivered := 0
			for range writes {
				err := Deliver(o, []byte("x"))
				if err == nil {
					delivered++
				} else if !errors.Is(err, ErrAbandoned) {
					t.Errorf("%s: %v", name, err)
				}
				time.Sleep(time.Minute) // which is not the writer's time
			}
			if delivered != c.delivered || o.IsAbandoned() != (delivered < writes) {
				t.Errorf("%s: %d writes delivered, want %d", name, delivered, c.delivered)
			}
		})
	}
}

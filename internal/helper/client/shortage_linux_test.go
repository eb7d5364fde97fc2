package client

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
)

// tooLarge is a request's size for which a cramped helper has no room.
const tooLarge = 60 << 20

// cramped returns a helper with only the address space that its runtime may need.
func cramped(t *testing.T) *Helper {
	h, err := Start(t.Context(), Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	if _, err := h.Run(t.Context(), nothingWith(1)); err != nil {
		t.Fatal(err)
	}
	usage, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", h.PID()))
	var pages int
	if _, err := fmt.Sscan(string(usage), &pages); err != nil {
		t.Fatal(err)
	}
	var p plan.Plan
	p.SetLimit("limit the address space", unix.RLIMIT_AS, uint64(pages*os.Getpagesize()+tooLarge*2/3))
	if _, err := h.Run(t.Context(), &p); err != nil {
		t.Fatal(err)
	}
	return h
}

func nothingWith(size int) *plan.Plan {
	p := new(plan.Plan)
	p.Call("get the pid", unix.SYS_GETPID, p.Bytes(make([]byte, size)))
	return p
}

func TestRequestWithoutRoomFailsAlone(t *testing.T) {
	h := cramped(t)
	if _, err := h.Run(t.Context(), nothingWith(tooLarge)); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("a large request: %v", err)
	}
	if _, err := h.Run(t.Context(), nothingWith(1)); err != nil {
		t.Errorf("the next: %v", err)
	}
}

func TestVitalRequestWithoutRoomStopsTheNext(t *testing.T) {
	h, vital := cramped(t), nothingWith(tooLarge)
	vital.Vital()
	if _, err := h.Run(t.Context(), vital); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("a large request: %v", err)
	}
	if _, err := h.Run(t.Context(), nothingWith(1)); !errors.Is(err, ErrHelperGone) {
		t.Errorf("the next: %v", err)
	}
}

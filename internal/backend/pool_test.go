package backend

import (
	"context"
	"testing"

	"github.com/sandbox/sandbox/internal/spec"
)

type spare struct{ dead, closed bool }

func (s *spare) Alive() bool { return !s.dead }

func (s *spare) Close() error {
	s.closed = true
	return nil
}

func TestPoolReplacesADeadSpare(t *testing.T) {
	dead, live, fresh := &spare{dead: true}, new(spare), new(spare)
	create := func(context.Context) (*spare, error) { return fresh, nil }
	pool := NewPool(0, create)
	defer pool.Close()
	pool.Put(dead)
	if got, err := pool.TakeOr(t.Context(), create); got != fresh || err != nil || !dead.closed {
		t.Errorf("with a dead spare: got %+v, %v; the spare is %+v", got, err, dead)
	}
	pool.Put(live)
	if got, err := pool.TakeOr(t.Context(), create); got != live || err != nil || live.closed {
		t.Errorf("with a live spare: got %+v, %v", got, err)
	}
}

func TestOnlyRunningCommandsHearOfADenial(t *testing.T) {
	var running Running
	var ended, live spec.Denials
	running.Add(&ended)
	running.Add(&live)
	running.Remove(&ended)
	running.Deny(spec.Denial{Kind: spec.DeniedHost, Name: "a.test"})
	if len(ended.List()) != 0 || len(live.List()) != 1 || !running.Any() {
		t.Errorf("the ended command has %v, and the running one %v", ended.List(), live.List())
	}
}

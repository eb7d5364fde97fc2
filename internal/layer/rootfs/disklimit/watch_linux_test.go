package disklimit

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/sys/proc"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const limit = 8 << 20

// rig is a watch on a large tree. The test moves its gauges, and stands in for its timer.
type rig struct {
	*Watch
	t              *testing.T
	dir            string
	written        int64
	denials, kills int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	r.Watch = newWatch(Sandbox{
		Limit: limit, Dirs: []string{r.dir}, Tree: proc.Tree{PID: os.Getpid()},
		Covers: func(path string) bool { return strings.HasPrefix(path, r.dir) },
		Reaped: func(context.Context) (int64, error) { return r.written, nil },
		Deny:   func() { r.denials++ },
		Kill:   func() { r.kills++ },
	})
	t.Cleanup(r.Stop)
	for i := range 2 * smallTree {
		r.write(strconv.Itoa(i), 0)
	}
	r.CommandEnded(0)
	return r
}

func (r *rig) write(name string, size int) {
	it.Must(r.t, os.WriteFile(r.dir+"/"+name, make([]byte, size), 0o644))
}

func (r *rig) want(when string, denials, kills int) {
	r.t.Helper()
	if r.denials != denials || r.kills != kills {
		r.t.Fatalf("%s: %d denials and %d kills, want %d and %d", when, r.denials, r.kills, denials, kills)
	}
}

func TestCommandsDoNotPayForTheTree(t *testing.T) {
	testenv.Heavy(t)
	for name, c := range map[string]struct {
		filled, written int64
		walks           bool
	}{
		"a quiet disk":              {},
		"a neighbour that writes":   {filled: 2 * limit, walks: true},
		"writes to some other disk": {written: 2 * limit, walks: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			before := r.counts
			for range 50 {
				r.filled.total += c.filled
				r.written += c.written
				r.CommandEnded(500 * time.Microsecond)
			}
			// One walk shows a gauge to be wrong. A paused count takes two numbers.
			if got := r.counts - before; got > 2 || got > 0 != c.walks {
				t.Errorf("the number of the count rose by %d over 50 commands", got)
			}
			r.want("within the limit", 0, 0)

			r.write("big", limit)
			r.filled.total += limit
			r.written += limit
			r.CommandEnded(time.Millisecond)
			r.want("over the limit", 1, 1)
		})
	}
}

func TestANeighbourThatDeletesHidesNoWrites(t *testing.T) {
	r := newRig(t)
	r.write("big", limit)
	r.written += limit
	r.CommandEnded(time.Millisecond)
	r.want("with the file system no fuller", 1, 1)
}

func TestEmptyFilesAddUpOnABusyDisk(t *testing.T) {
	testenv.Heavy(t)
	r := newRig(t)
	r.write("big", limit-256<<10)
	r.filled.total += 4 * limit
	r.CommandEnded(0)
	for command := 0; r.denials == 0 && command < 4; command++ {
		for i := range 300 {
			r.write(strconv.Itoa(command)+"-"+strconv.Itoa(i), 0)
		}
		r.filled.total += limit
		r.CommandEnded(300 * fastestEntry)
	}
	r.want("after 1,200 files", 1, 1)
}

func TestDeletingLowersTheCeiling(t *testing.T) {
	r := newRig(t)
	for round, size := range []int{2 * limit, limit} {
		r.write("big", size)
		r.filled.total += int64(size)
		r.CommandEnded(0)
		r.want("over the limit", round+1, round+1)

		r.write("big", 0)
		r.freed.total += int64(size)
		r.CommandEnded(0)
	}
}

func TestSurveyFindsWhatTheGaugesMiss(t *testing.T) {
	testenv.Heavy(t)
	r := newRig(t)
	r.write("big", limit)
	r.survey(t.Context())
	r.want("by a running command", 1, 1)

	r = newRig(t)
	r.write("big", limit)
	r.CommandEnded(0)
	r.survey(t.Context())
	r.want("by a command that has ended", 1, 0)
	r.write("more", 2*grace)
	r.CommandEnded(0)
	r.survey(t.Context())
	r.want("and by the next", 2, 1)
}

func TestAFailedCountKillsNothing(t *testing.T) {
	r := newRig(t)
	r.write("big", limit)
	r.filled.total += limit

	var files unix.Rlimit
	it.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	it.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: files.Max}))
	r.CommandEnded(0)
	r.survey(t.Context())
	it.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &files))
	r.want("with no free descriptor", 0, 0)

	r.CommandEnded(0)
	r.want("afterwards", 1, 1)
}

func TestWritersStandStillForACount(t *testing.T) {
	r := newRig(t)
	writer := exec.CommandContext(t.Context(), "sleep", "300")
	it.Must(t, writer.Start())
	p := proc.Process(writer.Process.Pid)
	r.sandbox.Kill = func() {
		p.Await(proc.Stopped, time.Now().Add(time.Minute))
		if p.In(proc.Stopped) {
			r.kills++
		}
		it.Must(t, writer.Process.Kill())
		_ = writer.Wait()
	}
	r.write("big", limit)
	r.filled.total += limit
	r.enforceIf(r.mayBeOver)
	r.want("stopped at the verdict", 1, 1)
}

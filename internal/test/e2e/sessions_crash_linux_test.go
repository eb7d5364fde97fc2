package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

var sessionKills = flag.Int("sessions.kills", 2, "how often TestKilledCallerLosesNothing kills each operation")

// A round's command rewrites ten files, adds one and deletes one, in each of the
// workspace, the home and /tmp. So a mix of two rounds is told from either.
func roundScript(round int) string {
	return placesScript + fmt.Sprintf(`set -e; for d in "$work" "$home" "$tmp"; do
		mkdir -p "$d/r"; cd "$d/r"; rm -f only*; for f in 0 1 2 3 4 5 6 7 8 9 only%d; do echo %[1]d >$f; done
	done`, round)
}

const readRound = placesScript + `for d in "$work" "$home" "$tmp"; do cd "$d/r"; echo only*; cat *; done`

func roundOutput(round int) string {
	return strings.TrimSpace(strings.Repeat(fmt.Sprint("only", round, strings.Repeat(fmt.Sprint(" ", round), 11), " "), 3))
}

// undone is the round that a Restore undoes.
const undone = -1

// doomed is a caller that kills itself during one operation.
type doomed struct {
	ctx   context.Context
	top   string
	round int
	sb    *sandbox.Sandbox
	s     *sandbox.Session
}

// doomedOperations holds, for each operation, a function that prepares for it and returns it.
var doomedOperations = map[string]func(d *doomed) (func() error, error){
	"Run": func(d *doomed) (func() error, error) {
		return func() error {
			return d.run(`mkdir -p unfinished; for f in 1 2 3 4 5 6 7 8 9; do echo $$ >unfinished/$f; done`)
		}, nil
	},
	"Checkpoint": func(d *doomed) (func() error, error) {
		return func() error {
			_, err := d.s.Checkpoint(d.ctx)
			return err
		}, nil
	},
	"Restore": func(d *doomed) (func() error, error) {
		cp, err := d.s.Checkpoint(d.ctx)
		return func() error { return d.s.Restore(d.ctx, cp) }, errors.Join(err, d.run(roundScript(undone)))
	},
	"Sync": func(d *doomed) (func() error, error) {
		// The session made the directory, so Sync has to copy the person's work into it.
		person := exec.Command("sh", "-ec", `umask 022; rm -rf synced/*; for d in 1 2 3; do mkdir -p synced/$0/$d; echo $0 >synced/$0/$d/f; done`, fmt.Sprint(d.round))
		person.Dir = d.top + "/host"
		return func() error { return d.s.Sync(d.ctx) }, person.Run()
	},
	"Apply": func(d *doomed) (func() error, error) {
		changes, err := d.s.Changes(d.ctx)
		return func() error { return changes.Apply(d.ctx) }, err
	},
	"Save": func(d *doomed) (func() error, error) {
		cp, err := d.s.Checkpoint(d.ctx)
		return func() error { return cp.Save(d.ctx, savedRound(d.top, d.round)) }, err
	},
	"Close": func(d *doomed) (func() error, error) {
		// Closing the checkpoint gives Close files to remove.
		cp, err := d.s.Checkpoint(d.ctx)
		return func() error { return errors.Join(cp.Close(), d.s.Close()) }, err
	},
	"OpenAt": func(d *doomed) (func() error, error) { return d.open, d.s.Close() },
	"first OpenAt": func(d *doomed) (func() error, error) {
		return func() error {
			_, err := d.sb.OpenAt(d.ctx, fmt.Sprint(d.top, "/new", d.round))
			return err
		}, nil
	},
}

// savedRound alternates between a full copy and one that shares the session's files.
func savedRound(top string, round int) string {
	return fmt.Sprint(top, []string{"/saved", "/session/checkpoints/saved"}[round/2%2], round)
}

func (d *doomed) open() (err error) {
	d.s, err = d.sb.OpenAt(d.ctx, d.top+"/session")
	return err
}

func (d *doomed) run(script string) error {
	res, err := d.s.Run(d.ctx, sandbox.Shell(script))
	if err == nil && res.Err() != nil {
		err = fmt.Errorf("%w: %s", res.Err(), res.Stderr)
	}
	return err
}

func init() {
	// The role "doomed TOP KIND OPERATION ROUND DELAY" runs a round's command, and gets SIGKILL
	// DELAY into the operation. If the operation ends first, it prints how long that took.
	roles["doomed"] = func(args []string) error {
		d := &doomed{ctx: context.Background(), top: args[0]}
		kind := sessionKinds[slices.IndexFunc(sessionKinds, func(k workspaceKind) bool { return k.name == args[1] })]
		d.round, _ = strconv.Atoi(args[3])
		delay, _ := time.ParseDuration(args[4])
		var err error
		if d.sb, err = sandbox.New(append(kind.options(d.top+"/host"), sandbox.WithStateDir(d.top+"/state"))...); err != nil {
			return err
		}
		if err := d.open(); err != nil {
			return err
		}
		script := roundScript(d.round)
		if d.round%2 == 1 {
			script += "; sleep 3600 >/dev/null 2>&1 &"
		}
		if err := d.run(script); err != nil {
			return err
		}
		operation, err := doomedOperations[args[2]](d)
		if err != nil {
			return err
		}
		start := time.Now()
		go func() {
			// Go's timers are too coarse for an operation of a millisecond.
			for left := unix.NsecToTimespec(int64(delay)); errors.Is(unix.Nanosleep(&left, &left), unix.EINTR); {
			}
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		}()
		if err := operation(); err != nil {
			return err
		}
		fmt.Print(time.Since(start))
		return unix.Kill(os.Getpid(), unix.SIGKILL)
	}
}

// killDuring plays the role "doomed". It returns how long the operation took, or 0 if
// the kill cut it short.
func (p project) killDuring(kind workspaceKind, operation string, round int, delay time.Duration) time.Duration {
	p.t.Helper()
	cmd := roleOnHost("doomed", p.top, kind.name, operation, fmt.Sprint(round), delay.String())
	cmd.Path = "/proc/self/exe" // under another user, the binary's own path is out of reach
	out, err := cmd.Output()
	if cmd.ProcessState == nil || cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		p.t.Fatalf("round %d: %v\n%s", round, err, out)
	}
	took, _ := time.ParseDuration(string(out))
	return took
}

// Pass -sessions.kills=N for more kills.
func TestKilledCallerLosesNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	for _, kind := range sessionKinds {
		for _, operation := range slices.Sorted(maps.Keys(doomedOperations)) {
			t.Run(kind.name+"/"+operation, func(t *testing.T) {
				t.Parallel() // much of the time goes to waiting for the disk
				killRepeatedly(t, kind, operation)
			})
		}
	}
}

func killRepeatedly(t *testing.T, kind workspaceKind, operation string) {
	p := newProject(t, kind, "echo 0 >person")
	s := p.openAt("session")
	s.prints("mkdir synced", "")
	s.apply("added synced")
	s.prints(roundScript(0), "")
	earlier := p.top + "/session/checkpoints/earlier"
	cp := s.checkpoint()
	it.Must(t, errors.Join(cp.Save(t.Context(), earlier), cp.Close(), s.Close()))

	// The first round times the operation. One that outruns its kill does so again.
	span, round := patience, 0
	for kills := 0; kills < *sessionKills; {
		if round++; round > 100**sessionKills {
			t.Fatalf("only %d kills in %d rounds came before the operation's end", kills, round)
		}
		delay := span
		if round > 1 {
			delay = rand.N(span)
		}
		took := p.killDuring(kind, operation, round, delay)
		if took == 0 {
			kills++
			// Both sides of the estimate must be able to move, or late moments would go untried.
			span += span / 8
		} else {
			span = took
		}
		t.Logf("round %d: SIGKILL after %v; the operation took %v", round, delay, took)
		p.checkSurvivor(operation, round, took != 0)
		if t.Failed() {
			return
		}
	}

	s = p.openAt("session")
	s.restore(loadCheckpoint(t, earlier))
	// The workspace may also show what later rounds have applied.
	s.prints(strings.Replace(readRound, "echo only*; cat *", "echo only0; cat [0-9] only0", 1), roundOutput(0))
}

// checkSurvivor reopens the session after a kill, and carries on with it.
func (p project) checkSurvivor(operation string, round int, finished bool) {
	t, want := p.t, round
	s := p.openAt("session")
	defer func() { it.Must(t, s.Close()) }()
	if operation == "Restore" && !finished && output(t, s, "cat r/0") == fmt.Sprint(undone) {
		want = undone
	}
	s.prints(readRound, roundOutput(want))

	switch operation {
	case "Run":
		if finished {
			s.prints("cat unfinished/* | uniq -c | wc -l; ls unfinished | wc -l", "1 9")
		}
	case "Sync":
		s.sync()
		const look = "ls -A synced; cat synced/*/*/f; stat -c %a synced/* synced/*/*; find synced | wc -l"
		theirs := fmt.Sprintf("%d %[1]d %[1]d %[1]d 755 755 755 755 8", round)
		s.prints(look, theirs)
		p.hostPrints(look, theirs)
		s.changed("", rootfs.Only("synced"))
	case "Save":
		// What a Save left is either a whole checkpoint, or none and no obstacle to the next try.
		cp, err := sandbox.LoadCheckpoint(savedRound(p.top, round))
		if err != nil && !finished {
			again := s.checkpoint()
			it.Must(t, errors.Join(again.Save(t.Context(), savedRound(p.top, round)), again.Close()))
			cp, err = sandbox.LoadCheckpoint(savedRound(p.top, round))
		}
		it.Must(t, err)
		fork := p.resume(cp)
		fork.prints(readRound, roundOutput(round))
		it.Must(t, errors.Join(fork.Close(), cp.Close()))
	case "first OpenAt":
		fresh := p.openAt(fmt.Sprint("new", round))
		fresh.prints("cat person", "0")
		fresh.changed("")
		it.Must(t, fresh.Close())
	}

	// The work lands, which shows that the baseline has survived too.
	changes, err := s.Changes(t.Context())
	it.Must(t, err)
	it.Must(t, changes.Apply(t.Context()))
	p.hostPrints("ls -A | grep -v unfinished; for d in r r r; do (cd $d; echo only*; cat *); done", "person r synced "+roundOutput(want))
	s.changed("")
}

// A random kill rarely falls between the manifest's draft and its rename.
func TestSaveClearsTheDraftOfAKilledOne(t *testing.T) {
	dir := makeTree(t, map[string]string{"checkpoint.unfinished": "", "checkpoint.unfinished.new": "{", "parts/": ""})
	cp, err := openSession(t, newSandbox(t)).Checkpoint(t.Context())
	it.Must(t, err)
	it.Must(t, errors.Join(cp.Save(t.Context(), dir), cp.Close()))
	loaded, err := sandbox.LoadCheckpoint(dir)
	it.Must(t, err)
	it.Must(t, loaded.Close())
}

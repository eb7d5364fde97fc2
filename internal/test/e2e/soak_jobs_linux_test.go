package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/dockerfile"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// This file has the soak's whole jobs. A kill may fail any call of a job. But a call that succeeds
// must be right, and a file must stay once the command that wrote it has succeeded.

var soakJobs = []func(*soakJob) error{(*soakJob).history, (*soakJob).tools, (*soakJob).build, (*soakJob).network}

type soakJob struct {
	*soak
	ctx   context.Context
	id    int
	dir   string // has the directories "host" and "session"
	kills bool

	sb *sandbox.Sandbox
	s  *sandbox.Session
}

func (s *soak) jobs(n int) error { return s.runJobs(n, false) }

func (s *soak) jobsUnderKills(n int) error {
	ctx, stop := context.WithCancel(context.Background())
	var killer sync.WaitGroup
	defer killer.Wait()
	defer stop()
	killer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(rand.N(200 * time.Millisecond)) {
			if all := children(); len(all) > 0 && s.spared.Load() == 0 {
				killHelper(all[rand.N(len(all))])
			}
		}
	})
	return s.runJobs(n, true)
}

func (s *soak) runJobs(n int, kills bool) error {
	return inParallel(8, n, func(i int) error {
		dir, err := os.MkdirTemp(filepath.Dir(s.base), "job")
		if err != nil {
			return err
		}
		j := &soakJob{soak: s, ctx: context.Background(), id: rand.N(1 << 30), dir: dir, kills: kills}
		if err := errors.Join(os.Mkdir(dir+"/host", 0o755), soakJobs[i%len(soakJobs)](j)); err != nil {
			return fmt.Errorf("job %d: %w", i, err)
		}
		return os.RemoveAll(dir)
	})
}

// retry repeats a step that a kill has failed. It first reopens the session, if there is one.
func (j *soakJob) retry(step func() error) error {
	err := step()
	for tries := 0; err != nil && j.kills && !errors.Is(err, errWrongResult) && tries < 8; tries++ {
		j.failures.Add(1)
		if tries == 3 { // a slow step might never get through
			j.spared.Add(1)
			defer j.spared.Add(-1)
		}
		if j.s != nil {
			_ = j.s.Close() // it may report the kill again
			var reopened *sandbox.Session
			if reopened, err = j.sb.OpenAt(j.ctx, j.dir+"/session"); err != nil {
				continue
			}
			j.s = reopened
		}
		err = step()
	}
	return err
}

func (j *soakJob) sandbox(opts ...sandbox.Option) (*sandbox.Sandbox, error) {
	return sandbox.New(append(opts, sandbox.WithStateDir(j.state), j.counted())...)
}

// expect runs a command, and compares the words that it prints.
func (j *soakJob) expect(r sandbox.Runner, want string, cmd sandbox.Cmd) error {
	res, err := r.Run(j.ctx, cmd)
	if err != nil {
		return err
	}
	if res.Err() != nil {
		return fmt.Errorf("%w of %q: %w: %s", errWrongResult, cmd.Args, res.Err(), res.Stderr)
	}
	return sameWords(string(res.Stdout), want)
}

func sameWords(got, want string) error {
	if strings.Join(strings.Fields(got), " ") != strings.TrimSpace(want) {
		return fmt.Errorf("%w: got %q, want %q", errWrongResult, got, want)
	}
	return nil
}

// inSession does the rounds of a lasting session in a random set-up. Round r has to leave the file
// "kept-r". They must all reach the host in the end.
func (j *soakJob) inSession(round func(name, all string) error) error {
	opts := []options{
		{sandbox.WithWorkspace(j.dir+"/host", rootfs.CopyOnWrite())},
		{sandbox.WithWorkspace(j.dir+"/host", rootfs.CopyOnWrite())},
		{sandbox.WithWorkspace(j.dir+"/host", rootfs.Copy())},
		{sandbox.WithWorkspace(j.dir+"/host", rootfs.CopyOnWrite()), sandbox.Without(sandbox.Namespaces)},
	}[rand.N(4)]
	if err := j.retry(func() (err error) { j.sb, err = j.sandbox(opts...); return err }); err != nil {
		return err
	}
	defer j.sb.Close()
	if err := j.retry(func() (err error) { j.s, err = j.sb.OpenAt(j.ctx, j.dir+"/session"); return err }); err != nil {
		return err
	}
	var all string
	for r := range soakSize(2, 9) {
		name := fmt.Sprint("kept-", r)
		all += name + " "
		if err := j.retry(func() error { return round(name, all) }); err != nil {
			return fmt.Errorf("round %d: %w", r, err)
		}
	}
	err := j.retry(func() error {
		changes, err := j.s.Changes(j.ctx)
		if err != nil {
			return err
		}
		defer changes.Close()
		return changes.Apply(j.ctx)
	})
	var landed string
	for name := range strings.FieldsSeq(all) {
		landed += hostFile(j.dir + "/host/" + name)
	}
	return errors.Join(err, sameWords(landed, all))
}

// history takes a checkpoint, undoes a command, forks, and follows a person's edit.
func (j *soakJob) history() error {
	return j.inSession(func(name, all string) error {
		script := "rm -f undone; echo " + name + " >" + name + "; cat kept-*"
		if coin() {
			script += "; sleep 300 >/dev/null 2>&1 &"
		}
		if err := j.expect(j.s, all, sandbox.Shell(script)); err != nil {
			return err
		}
		cp, err := j.s.Checkpoint(j.ctx)
		if err != nil {
			return err
		}
		defer cp.Close()
		if err := j.expect(j.s, "", sandbox.Shell("touch undone")); err != nil {
			return err
		}
		fork, err := j.sb.Resume(j.ctx, cp)
		if err != nil {
			return err
		}
		defer fork.Close()
		if err := j.expect(fork, all, sandbox.Shell("test ! -e undone && cat kept-* && rm kept-*")); err != nil {
			return err
		}
		if coin() {
			if err := j.s.Restore(j.ctx, cp); err != nil {
				return err
			}
			if err := j.expect(j.s, all, sandbox.Shell("test ! -e undone && cat kept-*")); err != nil {
				return err
			}
		}
		note := fmt.Sprint(rand.Int())
		if err := errors.Join(os.WriteFile(j.dir+"/host/person", []byte(note), 0o644), j.s.Sync(j.ctx)); err != nil {
			return err
		}
		return j.expect(j.s, all+note, sandbox.Shell("cat kept-* person"))
	})
}

// tools writes, edits, undoes and searches as a model would.
func (j *soakJob) tools() error {
	var set *agenttools.Set
	return j.inSession(func(name, all string) error {
		if set == nil || set.Session() != j.s {
			set = agenttools.New(j.s)
		}
		shell := func(want, command string) error {
			out, err := set.Shell(j.ctx, agenttools.ShellArgs{Command: command})
			if err != nil {
				return err
			}
			return sameWords(out.Text, want)
		}
		if err := shell("", "rm -f "+name+"; current="+name); err != nil {
			return err
		}
		if _, err := set.WriteFile(j.ctx, agenttools.WriteFileArgs{Path: name, Content: name + "\n"}); err != nil {
			return err
		}
		if _, err := set.EditFile(j.ctx, agenttools.EditFileArgs{Path: name, OldText: "kept", NewText: "edited"}); err != nil {
			return err
		}
		if err := shell(strings.Replace(name, "kept", "edited", 1), `cat "$current"`); err != nil {
			return err
		}
		if _, err := set.Undo(j.ctx); err != nil {
			return err
		}
		found, err := set.Grep(j.ctx, agenttools.GrepArgs{Pattern: "^kept-"})
		if err != nil {
			return err
		}
		var lines string
		for _, m := range found.Matches {
			lines += m.Text + " "
		}
		return sameWords(lines, all)
	})
}

// build builds an image in a store that all jobs share, and runs it.
func (j *soakJob) build() error {
	text := fmt.Sprintf("FROM %s\nRUN echo shared >/a\nCOPY b /b\nRUN cat /a /b >/c && rm /a\n", j.base)
	err := errors.Join(os.WriteFile(j.dir+"/host/Dockerfile", []byte(text), 0o644), os.WriteFile(j.dir+"/host/b", fmt.Append(nil, j.id), 0o644))
	if err != nil {
		return err
	}
	return j.retry(func() error {
		img, err := dockerfile.Build(j.ctx, j.dir+"/host",
			dockerfile.WithImages(oci.WithStore(filepath.Dir(j.base)+"/store"), oci.WithPull(oci.PullNever)),
			dockerfile.WithSandbox(sandbox.WithStateDir(j.state), j.counted()))
		if err != nil {
			return err
		}
		sb, err := j.sandbox(sandbox.WithOverlay(img))
		if err != nil {
			return err
		}
		defer sb.Close()
		return j.expect(sb, fmt.Sprint("shared ", j.id), sandbox.Shell("test ! -e /a && cat /c"))
	})
}

// network has clients visit a server. Every job's server has the same name and port.
func (j *soakJob) network() error {
	return j.retry(func() error {
		n, word := sandbox.NewNetwork(), fmt.Sprint(j.id)
		server, err := j.sandbox(withSelf(), sandbox.WithNetwork(n, "server", 80))
		if err != nil {
			return err
		}
		defer server.Close()
		client, err := j.sandbox(withSelf(), sandbox.WithNetwork(n, "client"))
		if err != nil {
			return err
		}
		defer client.Close()
		s, err := server.Open(j.ctx)
		if err != nil {
			return err
		}
		ready, greet := make(chan struct{}), role("greet", word, ":80")
		greet.Stdout = onWrite(sync.OnceFunc(func() { close(ready) }))
		p, err := s.Start(j.ctx, greet)
		if err != nil {
			return err
		}
		select {
		case <-ready:
		case <-p.Done():
		}
		for i := 0; i < 3 && err == nil; i++ {
			err = j.expect(client, word+" "+word, role("visit", "server:80", "udp/server:80"))
		}
		if errors.Is(err, errWrongResult) {
			if _, errServer := s.Run(j.ctx, sandbox.Command("true")); errServer != nil {
				return errServer // the client was right to find nobody
			}
		}
		return err
	})
}

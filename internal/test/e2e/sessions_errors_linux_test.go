package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// underWay is a lasting session with one checkpoint behind it, and work since.
type underWay struct {
	project
	s       overlaid
	earlier *sandbox.Checkpoint
}

func (p project) startWork() underWay {
	p.t.Helper()
	s := p.openAt("session")
	s.prints(writeAll("earlier"), "")
	earlier := s.checkpoint()
	s.prints(writeAll("later"), "")
	return underWay{p, s, earlier}
}

// stillUsable checks that an error has cost neither the session nor its checkpoint anything.
func (u underWay) stillUsable() {
	u.t.Helper()
	u.s.prints(readAll, "later later later")
	for want, cp := range map[string]*sandbox.Checkpoint{"earlier earlier earlier": u.earlier, "later later later": u.s.checkpoint()} {
		fork := u.resume(cp)
		fork.prints(readAll, want)
		it.Must(u.t, fork.Close())
	}
}

// wantMention checks that there is an error, and that it tells a person each of the words.
func wantMention(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error that mentions %q", err, word)
		}
	}
}

// restoreFrom loads a saved checkpoint and restores it. Either step may find fault with it.
func (u underWay) restoreFrom(dir string) error {
	cp, err := sandbox.LoadCheckpoint(dir)
	if err != nil {
		return err
	}
	return errors.Join(u.s.Restore(u.t.Context(), cp), cp.Close())
}

func regularFiles(t *testing.T, dir string) (files []string) {
	it.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			files = append(files, path)
		}
		return err
	}))
	if len(files) == 0 {
		t.Fatalf("%s holds no file", dir)
	}
	return files
}

func TestDamagedCheckpointIsRefused(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		u := newProject(t, kind, "echo host >f").startWork()
		dir := u.top + "/saved"
		it.Must(t, u.earlier.Save(t.Context(), dir))
		for _, file := range regularFiles(t, dir) {
			whole, err := os.ReadFile(file)
			it.Must(t, err)
			flipped := bytes.Clone(whole)
			flipped[len(flipped)/2] ^= 1
			aside := u.top + "/aside"
			it.Must(t, os.Rename(file, aside))
			for damage, content := range map[string][]byte{"missing": nil, "empty": {}, "cut short": whole[:len(whole)/2], "with a flipped bit": flipped} {
				if content != nil {
					it.Must(t, os.WriteFile(file, content, 0o644))
				}
				if err := u.restoreFrom(dir); err == nil {
					t.Fatalf("restored a checkpoint whose %s is %s", file, damage)
				} else {
					wantMention(t, err, dir)
				}
				_ = os.Remove(file)
			}
			it.Must(t, os.Rename(aside, file))
		}
		for _, notOne := range []string{u.top + "/missing", u.host, u.host + "/f"} {
			wantMention(t, u.restoreFrom(notOne), notOne)
		}
		u.stillUsable()
		it.Must(t, u.restoreFrom(dir))
		u.s.prints(readAll, "earlier earlier earlier")
	})
}

func TestNewerFormatIsRefused(t *testing.T) {
	testenv.Heavy(t)
	u := newProject(t, overlayKind, "").startWork()
	saved, session := u.top+"/saved", u.top+"/session"
	it.Must(t, u.earlier.Save(t.Context(), saved))
	const newer, older = `sed -i 's/"version": /&9/' *.json`, `sed -i 's/"version": 9/"version": /' *.json`
	scriptIn(t, saved, newer, nil)
	wantMention(t, u.restoreFrom(saved), saved, "newer")

	it.Must(t, u.s.Close())
	scriptIn(t, session, newer, nil)
	_, err := u.sb.OpenAt(t.Context(), session)
	wantMention(t, err, session, "newer")
	scriptIn(t, session, older, nil)
	u.s = u.openAt("session")
	u.stillUsable()
}

func TestCheckpointOfAnotherWorkspaceIsRefused(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		u, other := newProject(t, kind, "").startWork(), newProject(t, kind, "").startWork()
		u.refuses(other, "workspace")
	})
}

func TestCheckpointOfAnotherImageIsRefused(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	one, _ := pulledImage(t, v1.Config{})
	two, _ := pulledImage(t, v1.Config{}, []it.Entry{it.File("extra", "")})
	u := newProject(t, overlayKind, "", sandbox.WithOverlay(one)).startWork()
	for _, opts := range [][]sandbox.Option{{sandbox.WithOverlay(two)}, nil} {
		other := u.project
		other.top, other.sb = it.TempDir(t), newSandbox(t, append(opts, sandbox.WithWorkspace(u.host, rootfs.CopyOnWrite()))...)
		u.refuses(other.startWork(), "image")
	}
}

// refuses checks that neither a checkpoint nor the directory of other opens in u's sandbox.
func (u underWay) refuses(other underWay, cause string) {
	t := u.t
	t.Helper()
	refused := func(err error) {
		t.Helper()
		if wantMention(t, err, cause); !errors.Is(err, sandbox.ErrConflict) {
			t.Errorf("got %v, want ErrConflict", err)
		}
	}
	for _, cp := range []*sandbox.Checkpoint{other.earlier, saveAndLoad(t, other.earlier, other.top+"/saved")} {
		refused(u.s.Restore(t.Context(), cp))
		_, err := u.sb.Resume(t.Context(), cp)
		refused(err)
	}
	it.Must(t, other.s.Close())
	_, err := u.sb.OpenAt(t.Context(), other.top+"/session")
	refused(err)
	other.s = other.openAt("session")
	other.stillUsable()
	u.stillUsable()
}

func init() {
	// The role "holder TOP" keeps a lasting session open until its input ends.
	roles["holder"] = func(args []string) error {
		sb, err := sandbox.New(overlayKind.options(args[0] + "/host")...)
		if err != nil {
			return err
		}
		if _, err := sb.OpenAt(context.Background(), args[0]+"/session"); err != nil {
			return err
		}
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return sb.Close()
	}
}

func TestSessionOpensOnceAtATime(t *testing.T) {
	testenv.Heavy(t)
	u := newProject(t, overlayKind, "").startWork()
	dir := u.top + "/session"
	_, err := u.sb.OpenAt(t.Context(), dir)
	wantMention(t, err, dir, "in use")
	u.stillUsable()
}

func TestSessionThatAnotherProcessHasOpen(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	p := newProject(t, overlayKind, "")
	s, dir := p.openAt("session"), p.top+"/session"
	s.prints(writeAll("work"), "")
	out, _ := roleOnHost("holder", p.top).Output()
	wantMention(t, errors.New(string(out)), dir, "in use")
	s.prints(readAll, "work work work")
	it.Must(t, s.Close())

	holder := roleOnHost("holder", p.top)
	input, err := holder.StdinPipe()
	it.Must(t, err)
	defer input.Close()
	lines, err := holder.StdoutPipe()
	it.Must(t, errors.Join(err, holder.Start()))
	if line, _ := bufio.NewReader(lines).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the other process printed %q", line)
	}
	_, err = p.sb.OpenAt(t.Context(), dir)
	wantMention(t, err, dir, "in use")
	it.Must(t, errors.Join(input.Close(), holder.Wait()))
	p.openAt("session").prints(readAll, "work work work")
}

func TestSessionsLeaveOtherDirectoriesAlone(t *testing.T) {
	testenv.Heavy(t)
	u := newProject(t, overlayKind, "").startWork()
	taken := makeTree(t, map[string]string{"precious": "mine"})
	_, err := u.sb.OpenAt(t.Context(), taken)
	wantMention(t, err, taken)
	wantMention(t, u.earlier.Save(t.Context(), taken), taken)
	hostPrints(t, taken, "ls -A; cat precious", "precious mine")
	u.stillUsable()
}

func TestClosedOrCancelledCallsChangeNothing(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		u := newProject(t, kind, "").startWork()
		calls := func(ctx context.Context, s overlaid, cp *sandbox.Checkpoint) map[string]error {
			_, errCheckpoint := s.Checkpoint(ctx)
			_, errResume := u.sb.Resume(ctx, cp)
			return map[string]error{
				"Checkpoint": errCheckpoint, "Resume": errResume, "Restore": u.s.Restore(ctx, cp),
				"Sync": s.Sync(ctx), "Save": cp.Save(ctx, u.top+"/saved"),
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for name, err := range calls(ctx, u.s, u.earlier) {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled %s returned %v", name, err)
			}
		}
		closed := u.resume(u.earlier)
		cp := closed.checkpoint()
		it.Must(t, errors.Join(closed.Close(), cp.Close()))
		for name, err := range calls(t.Context(), closed, cp) {
			if !errors.Is(err, sandbox.ErrClosed) {
				t.Errorf("after Close, %s returned %v", name, err)
			}
		}
		u.stillUsable()
	})
}

// smallDisk mounts a file system that holds a few hundred files. Call it in a mount
// namespace of the test's own.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	it.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m,nr_inodes=400,mode=755"))
	t.Cleanup(func() { it.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

// crowdDisk fills the disk with files of size bytes, and then removes spare of them.
func crowdDisk(t *testing.T, disk string, size, spare int) (empty func()) {
	dir := disk + "/filler"
	it.Must(t, os.Mkdir(dir, 0o755))
	n := 0
	for os.WriteFile(fmt.Sprint(dir, "/", n), make([]byte, size), 0o644) == nil {
		n++
	}
	for i := range min(spare, n) {
		it.Must(t, os.Remove(fmt.Sprint(dir, "/", i)))
	}
	return func() { it.Must(t, os.RemoveAll(dir)) }
}

// Each operation is tried with more and more room, so that the disk fills at each of its steps.
func TestSessionOnAFullDisk(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.InMountNamespace(t, func(t *testing.T) {
		operations := map[string]func(u underWay) error{
			"Checkpoint": func(u underWay) error {
				cp, err := u.s.Checkpoint(t.Context())
				if err != nil {
					return err
				}
				return cp.Close()
			},
			"Restore": func(u underWay) error { return u.s.Restore(t.Context(), u.earlier) },
			"Sync":    func(u underWay) error { return u.s.Sync(t.Context()) },
			"Save":    func(u underWay) error { return u.earlier.Save(t.Context(), u.top+"/saved") },
			"Resume": func(u underWay) error {
				_, err := u.sb.Resume(t.Context(), u.earlier)
				return err
			},
		}
		for _, kind := range []workspaceKind{overlayKind, copyKind} {
			for name, operation := range operations {
				for lack, size := range map[string]int{"inodes": 0, "blocks": 8192} {
					t.Run(kind.name+"/"+name+"/"+lack, func(t *testing.T) {
						withAndWithoutProcess(t, func(t *testing.T, busy bool) {
							if busy && name != "Checkpoint" && name != "Sync" {
								return
							}
							disk := smallDisk(t)
							u := newProjectIn(t, disk, kind, "echo old >g").startWork()
							u.s.keepBusy(busy)
							u.person("echo new >g~; mv g~ g")
							u.squeeze(disk, size, operation)
							switch name {
							case "Restore":
								u.s.prints(readAll+"; "+writeAll("later"), "earlier earlier earlier")
							case "Sync":
								u.s.prints("cat g", "new")
							}
							u.stillUsable()
							it.Must(t, u.s.Close())
							u.openAt("session").prints(readAll, "later later later")
						})
					})
				}
			}
		}
	})
}

// squeeze repeats operation on a full disk, with a little more room each time, until it succeeds.
func (u underWay) squeeze(disk string, size int, operation func(underWay) error) {
	for spare := 0; spare < 200; spare += 1 + spare/4 {
		empty := crowdDisk(u.t, disk, size, spare)
		err := operation(u)
		empty()
		if err == nil {
			return
		}
		if !errors.Is(err, syscall.ENOSPC) { // an overlay does not say why it is read-only
			wantMention(u.t, err, "disk may be full")
		}
		if u.s.prints(readAll, "later later later"); u.t.Failed() {
			u.t.Fatalf("with room for %d files, after: %v", spare, err)
		}
	}
	u.t.Fatal("the operation never found room")
}

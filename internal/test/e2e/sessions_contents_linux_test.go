package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func init() {
	// The role "xattr FILE [VALUE]" sets or prints an extended attribute, for which
	// neither the shell nor busybox has a command.
	roles["xattr"] = func(args []string) error {
		if len(args) > 1 {
			return unix.Setxattr(args[0], "user.note", []byte(args[1]), 0)
		}
		value := make([]byte, 100)
		n, err := unix.Getxattr(args[0], "user.note", value)
		if err == nil {
			fmt.Printf("%s\n", value[:n])
		}
		return err
	}
}

// xattrCommand returns the options and the script that give a sandbox the command xattr.
func xattrCommand(t *testing.T) ([]sandbox.Option, string) {
	// Under another user, the test binary's own path is out of reach.
	binary, err := os.ReadFile("/proc/self/exe")
	program := makeTree(t, nil) + "/program"
	it.Must(t, errors.Join(err, os.WriteFile(program, binary, 0o755)))
	return []sandbox.Option{sandbox.WithReadOnly(program)}, `xattr() { ` + roleVar + `=xattr ` + quoted(program) + ` "$@"; }; `
}

const (
	makeOddFiles = `mkdir odd; cd odd; echo text >file; ln file twin; ln -s /no/where link
		mkdir empty sticky shut; chmod 1777 sticky; echo x >shut/f; echo x >unreadable
		truncate -s 32M sparse; echo end >>sparse; xattr file kept; chmod 751 file; touch -d '2001-02-03 04:05:06' file empty
		chmod 0 unreadable shut/f shut; cd ..; `
	describeOddFiles = `cd odd; stat -c '%n %F %a %u:%g' *; stat -c '%h %Y' file twin; stat -c %Y empty; test file -ef twin; readlink link
		stat -c %s sparse; test $(stat -c %b sparse) -lt 1000; tail -c 4 sparse; xattr file; cd ..; `
)

// checkOddFilesSurvive makes files with every kind of attribute in each of the places, and
// checks them after each way of carrying a session on.
func (p project) checkOddFilesSurvive(busy bool, prelude, places, more string) {
	t := p.t
	each := func(script string) string {
		return prelude + placesScript + `set -e; for d in ` + places + `; do cd "$d"; ` + script + ` done`
	}
	s := p.openAt("session")
	s.keepBusy(busy)
	s.prints(each(makeOddFiles+more), "")
	want := strings.Join(strings.Fields(output(t, s, each(describeOddFiles))), " ")
	check := func(after string, s overlaid) {
		t.Helper()
		if s.prints(each(describeOddFiles), want); t.Failed() {
			t.Fatalf("that was after %s", after)
		}
	}
	cp := s.checkpoint()
	check("Checkpoint", s)
	s.prints(each("chmod 600 odd/file; xattr odd/file lost; rm odd/twin odd/link;"), "")
	check("Resume", p.resume(cp))
	check("Save and LoadCheckpoint", p.resume(saveAndLoad(t, cp, p.top+"/saved")))
	if size := scriptIn(t, p.top, "du -sm saved 2>/dev/null | cut -f1", nil); len(size) > 1 {
		t.Errorf("the saved checkpoint takes %s MiB", size)
	}
	s.restore(cp)
	check("Restore", s)
	it.Must(t, s.Close())
	check("OpenAt", p.openAt("session"))
}

func TestCheckpointKeepsAttributes(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		opts, prelude := xattrCommand(t)
		newProject(t, kind, "", opts...).checkOddFilesSurvive(busy, prelude, `"$work" "$home" "$tmp"`, "")
	})
}

func TestCheckpointKeepsAttributesInAnImage(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{})
		opts, prelude := xattrCommand(t)
		// The test binary may need the host's C library.
		libraries, _ := filepath.Glob("/lib*")
		opts = append(opts, sandbox.WithOverlay(img), sandbox.WithReadOnly(libraries...))
		owners := ""
		if manyIDs() {
			owners = `if [ "$d" != "$work" ]; then chown 42:43 odd/sparse odd/shut; chown -h 7:8 odd/link; chmod 4711 odd/sparse; fi;`
		}
		withAndWithoutProcess(t, func(t *testing.T, busy bool) {
			newProject(t, overlayKind, "", opts...).checkOddFilesSurvive(busy, prelude, `/etc "$work" "$home" "$tmp"`, owners)
		})
	})
}

func TestCheckpointOfAnImageAlone(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		img, _ := pulledImage(t, v1.Config{}, []it.Entry{it.File("d/old", ""), it.File("gone", "")})
		withAndWithoutProcess(t, func(t *testing.T, busy bool) {
			s := openOverlaid(t, sandbox.WithOverlay(img))
			s.keepBusy(busy)
			s.prints("rm -r /d /gone; mkdir /d; echo one >/d/new", "")
			s.checkpoint()
			s.prints("echo two >/second", "")
			cp := s.checkpoint()
			s.prints("rm /second /bin/cat; touch /gone", "")
			s.restore(cp)
			saved, err := s.Save(t.Context(), it.TempDir(t)+"/image")
			it.Must(t, err)
			for _, s := range []overlaid{s, resumeIn(t, s.sb, saveAndLoad(t, cp, it.TempDir(t)+"/saved")), openOverlaid(t, sandbox.WithOverlay(saved))} {
				s.prints("ls /d; cat /d/new /second; test ! -e /gone", "new one two")
			}
		})
	})
}

// The word in the secrets is put together by the shell, so that no script holds it.
const (
	writeSecrets = `mkdir -p keys; for f in .env keys/id old.pem; do printf 'top%s\n' secret >$f~; mv $f~ $f; done`
	findSecrets  = `grep -rls 'tops[e]cret' . | LC_ALL=C sort; cat .env .env.local keys/id keys/new old.pem new.pem 2>/dev/null || true`
)

func eachMaskingSetUp(t *testing.T, test func(t *testing.T, p project, busy bool)) {
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		if !kind.noNamespaces { // which has no masks
			test(t, newProject(t, kind, writeSecrets+"; echo public >f", sandbox.WithHidden("*.pem", "key*")), busy)
		}
	})
}

func TestNothingLiftsAMask(t *testing.T) {
	testenv.Heavy(t)
	eachMaskingSetUp(t, func(t *testing.T, p project, busy bool) {
		s := p.openAt("session")
		s.keepBusy(busy)
		s.prints(findSecrets, "")
		before := s.checkpoint()
		// The person saves each secret again, which replaces the file that is masked, and adds new ones.
		p.person(writeSecrets + "; for f in .env.local keys/new new.pem; do cp .env $f; done; echo saved >f")
		s.sync()
		s.prints("cat f; "+findSecrets, "saved")
		after := s.checkpoint()
		s.prints(findSecrets, "")
		for i, cp := range []*sandbox.Checkpoint{before, after} {
			p.resume(cp).prints(findSecrets, "")
			p.resume(saveAndLoad(t, cp, fmt.Sprint(p.top, "/saved", i))).prints(findSecrets, "")
			s.restore(cp)
			s.prints(findSecrets, "")
			s.sync()
			s.prints(findSecrets, "")
		}
		s.apply("")
		it.Must(t, s.Close())
		p.openAt("session").prints(findSecrets, "")

		// Neither the checkpoints nor the session's directory holds a secret.
		hostPrints(t, p.top, findSecrets, "./host/.env ./host/.env.local ./host/keys/id ./host/keys/new ./host/new.pem ./host/old.pem")
	})
}

func TestResumeUnderANarrowerPolicyMasks(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, kind := range []workspaceKind{overlayKind, copyKind} {
		t.Run(kind.name, func(t *testing.T) {
			p := newProject(t, kind, "echo host >read.pem; echo host >edited.pem; echo public >f")
			s := p.open()
			s.prints("echo more >>edited.pem; cat *.pem", "host more host")
			narrow := newSandbox(t, append(kind.options(p.host), sandbox.WithHidden("*.pem"))...)
			resumeIn(t, narrow, s.checkpoint()).prints("cat f; cat *.pem 2>/dev/null || true", "public")
		})
	}
}

func TestPlantedSymlinksLeadNowhere(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		outside := makeTree(t, map[string]string{"f": "outside\n"})
		p := newProject(t, kind, "mkdir mine theirs; for f in file mine/f theirs/f; do echo old >$f; done")
		s := p.openAt("session")
		s.keepBusy(busy)
		s.prints(placesScript+`mkdir "$home/d" "$tmp/d"; echo old >"$home/d/f"; echo old >"$tmp/d/f"; echo edit >theirs/f`, "")
		plain := s.checkpoint()
		s.prints(placesScript+`for d in mine "$home/d" "$tmp/d"; do rm -r "$d"; ln -s `+quoted(outside)+` "$d"; done; ln -sf `+quoted(outside+"/f")+` file`, "")
		planted := s.checkpoint()
		p.person("echo new >mine/f; echo new >mine/g; echo new >file; rm -r theirs; ln -s " + quoted(outside) + " theirs")

		const look = placesScript + `cat file mine/f theirs/f "$home/d/f" "$tmp/d/f" 2>/dev/null | grep -c outside || true`
		s.sync()
		s.prints(look, "0")
		changes, err := s.Changes(t.Context())
		it.Must(t, err)
		if changes.Apply(t.Context()) == nil {
			t.Error("applied over the person's edits")
		}
		fork := p.resume(saveAndLoad(t, planted, p.top+"/saved"))
		fork.sync()
		fork.prints(look, "0")
		fork.restore(plain)
		s.restore(plain)
		s.sync()
		s.prints(look, "0")
		s.restore(planted)
		it.Must(t, errors.Join(s.Close(), fork.Close(), plain.Close(), planted.Close()))
		hostPrints(t, outside, "ls -A; cat f", "f outside")
		hostPrints(t, p.top, "grep -rlsx outside .; true", "")
	})
}

func TestSessionsLeaveNothing(t *testing.T) {
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		// With the collector off, what only a finalizer would free counts as a leak.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		use := func() {
			p := newProject(t, kind, "echo host >f")
			s, lasting := p.open(), p.openAt("session")
			s.keepBusy(busy)
			s.prints(writeAll("first"), "")
			first := s.checkpoint()
			s.prints(writeAll("second"), "")
			second := s.checkpoint()
			p.person("echo new >g")
			s.sync()
			loaded := saveAndLoad(t, second, p.top+"/saved")
			lasting.restore(loaded)
			lasting.prints(writeAll("dropped"), "")
			dropped := lasting.checkpoint()
			lasting.restore(first)
			fork := p.resume(second)
			// The checkpoints go first here, and the last one outlives its sandbox.
			it.Must(t, errors.Join(second.Close(), loaded.Close(), dropped.Close(), s.Close()))
			fork.prints(readAll, "second second second")
			it.Must(t, errors.Join(p.sb.Close(), first.Close()))
			hostPrints(t, p.top, "ls -A state host; grep -rlsx dropped session; true", "host: f g state:")
		}
		use() // which starts whatever a process needs only once
		descriptors, processes, mounts := openDescriptors(), len(children()), hostFile("/proc/self/mountinfo")
		use()
		eventually(t, "the descriptors are closed", func() bool { return openDescriptors() <= descriptors })
		eventually(t, "the processes are gone", func() bool { return len(children()) <= processes })
		if now := hostFile("/proc/self/mountinfo"); now != mounts {
			t.Errorf("the mounts went from\n%s\nto\n%s", mounts, now)
		}
	})
}

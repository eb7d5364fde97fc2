package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func init() {
	// The role "disk ACTION PATH NUMBER" does file work that a shell does slowly or
	// cannot do.
	roles["disk"] = func(args []string) error {
		path := os.ExpandEnv(args[1])
		n, err := strconv.Atoi(args[2])
		if err != nil {
			return err
		}
		return diskActions[args[0]](path, n)
	}
}

var diskActions = map[string]func(path string, n int) error{
	"files": func(dir string, n int) error {
		err := os.MkdirAll(dir, 0o755)
		for i := 0; i < n && err == nil; i++ {
			err = unix.Mknod(dir+"/"+strconv.Itoa(i), unix.S_IFREG|0o644, 0)
		}
		return err
	},
	"nest": func(dir string, depth int) error {
		err := errors.Join(os.Mkdir(dir, 0o755), os.Chdir(dir))
		for i := 0; i < depth && err == nil; i++ {
			err = errors.Join(os.Mkdir("d", 0o755), os.Chdir("d"))
		}
		return err
	},
	"allocate": func(name string, mib int) error {
		f, err := os.Create(name)
		if err != nil {
			return err
		}
		return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(mib)<<20)
	},
}

// limited is a session with a disk limit. Its scripts find a directory that
// the limit covers in $D.
type limited struct {
	*sandbox.Session
	t          *testing.T
	dir, state string
	program    string
}

func openLimited(t *testing.T, dir string, opts ...sandbox.Option) limited {
	t.Helper()
	// Under another user, the test binary's own path is out of reach.
	binary, err := os.ReadFile("/proc/self/exe")
	it.Must(t, err)
	s := limited{t: t, dir: dir, state: it.TempDir(t), program: makeTree(t, nil) + "/program"}
	it.Must(t, os.WriteFile(s.program, binary, 0o755))
	s.Session = openSession(t, newSandbox(t, append(opts, sandbox.WithReadOnly(s.program), sandbox.WithStateDir(s.state))...))
	return s
}

// eachLimited runs test on each kind of directory whose limit is enforced by
// measuring its size. Each directory starts with the files lower/0/f to lower/39/f.
func eachLimited(t *testing.T, limit int64, test func(t *testing.T, s limited), more ...sandbox.Option) {
	files := map[string]string{}
	var entries []it.Entry
	for i := range 40 {
		name := fmt.Sprintf("lower/%d/f", i)
		files[name] = ""
		entries = append(entries, it.File(name, ""))
	}
	open := func(t *testing.T, dir string, opts ...sandbox.Option) limited {
		return openLimited(t, dir, slices.Concat(opts, more, []sandbox.Option{sandbox.WithDiskLimit(limit)})...)
	}
	t.Run("workspace", func(t *testing.T) {
		test(t, open(t, ".", sandbox.WithWorkspace(makeTree(t, files), rootfs.CopyOnWrite())))
	})
	t.Run("no namespaces", func(t *testing.T) {
		s := open(t, "$TMPDIR", sandbox.Without(sandbox.Namespaces))
		s.succeeds(`for i in $(seq 0 39); do mkdir -p $D/lower/$i; : >$D/lower/$i/f; done`)
		test(t, s)
	})
	t.Run("image", func(t *testing.T) {
		it.EachCaller(t, func(t *testing.T) {
			img, _ := pulledImage(t, v1.Config{}, entries)
			// The test binary may need the host's C library.
			libraries, _ := filepath.Glob("/lib*")
			test(t, open(t, "/.", sandbox.WithOverlay(img), sandbox.WithReadOnly(libraries...)))
		})
	})
}

func (s limited) run(script string) *sandbox.Result {
	s.t.Helper()
	return runScript(s.t, s, `self=$1; disk() { `+roleVar+`=disk "$self" "$@"; }; D=`+s.dir+"; set -e; "+script, s.program)
}

func deniedDisk(res *sandbox.Result) bool {
	return slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Name == "disk" })
}

func (s limited) succeeds(script string) {
	s.t.Helper()
	if res := s.run(script); res.ExitCode != 0 || deniedDisk(res) {
		s.t.Fatalf("%s: exit %d, %v\n%s%.500s", script, res.ExitCode, res.Denials, res.Stdout, res.Stderr)
	}
}

func (s limited) denied(script string) *sandbox.Result {
	s.t.Helper()
	res := s.run(script)
	if !deniedDisk(res) {
		s.t.Fatalf("%s: exit %d with no denial: %v\n%s%.500s", script, res.ExitCode, res.Denials, res.Stdout, res.Stderr)
	}
	return res
}

func (s limited) killed(script string) {
	s.t.Helper()
	if res := s.denied(script + "; sleep 30"); res.ExitCode != 128+int(syscall.SIGKILL) {
		s.t.Fatalf("%s: exit %d, want a kill", script, res.ExitCode)
	}
}

// allocated is the disk space that the session's regular files take on the host.
func (s limited) allocated() (bytes int64) {
	_ = filepath.WalkDir(s.state, func(path string, _ fs.DirEntry, _ error) error {
		var st unix.Stat_t
		if unix.Lstat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
			bytes += st.Blocks * 512
		}
		return nil
	})
	return bytes
}

func TestDiskLimitLetsDeepTreesBeDeleted(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachLimited(t, 32<<20, func(t *testing.T, s limited) {
		s.succeeds(`disk nest $D/deep 600; sleep 0.2`)
		s.killed(`head -c 34000000 /dev/zero >$D/big`)
		s.succeeds(`sleep 0.2; rm -rf $D/deep $D/big`)
	})
}

func TestDiskLimitLetsAFullSandboxDelete(t *testing.T) {
	testenv.Slow(t)
	eachLimited(t, 1<<20, func(t *testing.T, s limited) {
		s.killed(`mkdir $D/shut; exec >$D/shut/big; chmod 0 $D/shut; head -c 2000000 /dev/zero`)
		// In an overlay, each of these adds a directory and a whiteout.
		s.succeeds(`rm $D/lower/*/f; sleep 0.2; test $(stat -c %a $D/shut) = 0`)
		s.denied(`head -c 100000 /dev/zero >$D/more`)
		s.succeeds(`chmod 700 $D/shut; rm -r $D/shut $D/lower $D/more`)
		s.succeeds(`head -c 500000 /dev/zero >$D/again; mkdir -m 0 $D/shut; sleep 0.2`)
	})
}

func TestDiskLimitInALargeTree(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachLimited(t, 4<<20, func(t *testing.T, s limited) {
		s.succeeds(`disk files $D/many 3000`)
		s.denied(`head -c 4000000 /dev/zero >$D/quick`)
		s.succeeds(`rm $D/quick`)
		s.killed(`head -c 40000000 /dev/zero >$D/big`)
		s.succeeds(`rm $D/big`)
		s.killed(`disk files $D/more 20000`)
		s.succeeds(`rm -r $D/more $D/many`)
	})
}

// Each round of writing and deleting makes the disk limit pause the sandbox to
// measure it.
func TestDiskLimitPausesUnnoticed(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	workspace := sandbox.WithWorkspace(makeTree(t, nil), rootfs.CopyOnWrite())
	s := openLimited(t, ".", workspace, sandbox.WithDiskLimit(8<<20))
	needInside(t, s, "bash")
	s.succeeds(`disk files many 500; sleep 300 & kill -STOP $!; echo $! >stopped`)
	// With job control, a shell that sees its child stop gives up waiting for it.
	s.succeeds(`bash -mec 'for i in $(seq 40); do sh -c "head -c 6M /dev/zero >f; sleep 0.01; rm f"; done'`)
	s.succeeds(`grep -q 'T (stopped)' /proc/$(cat stopped)/status`)
}

func TestDiskLimitCountsDeletedOpenFiles(t *testing.T) {
	testenv.Slow(t)
	eachLimited(t, 4<<20, func(t *testing.T, s limited) {
		const script = `exec 3>$D/gone; rm $D/gone; head -c %d /dev/zero >&3`
		s.succeeds(fmt.Sprintf(script+"; sleep 0.2", 3<<20))
		s.killed(fmt.Sprintf(script, 5<<20))
	})
}

func TestDiskLimitBoundsPreallocation(t *testing.T) {
	testenv.Slow(t)
	grant := makeTree(t, nil)
	it.Must(t, os.Chmod(grant, 0o777))
	eachLimited(t, 8<<20, func(t *testing.T, s limited) {
		s.succeeds(`disk allocate $D/small 5; truncate -s 1G $D/sparse`)
		s.succeeds(`disk allocate ` + grant + `/f 32; rm ` + grant + `/f`)
		for _, mib := range []string{"5", "256"} {
			res := s.denied(`disk allocate $D/big ` + mib)
			if got := s.allocated(); got > 8<<20 || !strings.Contains(string(res.Stdout), "no space") {
				t.Errorf("%s MiB more: %d MiB are allocated, and the command printed %q", mib, got>>20, res.Stdout)
			}
		}
	}, sandbox.WithReadWrite(grant))
}

func TestDiskLimitBoundsFilesInMemory(t *testing.T) {
	testenv.Slow(t)
	// Mount points use inodes of the same file system, but must not count against the
	// limit.
	files := map[string]string{}
	for i := range 100 {
		files[fmt.Sprintf("%d/a/b/c/d/e/f/g/h/i/j/k", i)] = ""
	}
	grants, _ := filepath.Glob(makeTree(t, files) + "/*/a/b/c/d/e/f/g/h/i/j/k")
	openLimited(t, "/tmp").succeeds(`disk files $D/many 2000`)
	s := openLimited(t, "/tmp", sandbox.WithDiskLimit(1<<20), sandbox.WithReadOnly(grants...))
	s.succeeds(`disk files $D/some 1000`)
	s.denied(`disk files $D/many 1000`)
	s.succeeds(`rm -r $D/some $D/many; disk files $D/some 1000`)
}

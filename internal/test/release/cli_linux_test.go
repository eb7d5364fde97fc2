package release

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// binDir holds the sandbox command, once a test has needed it.
var binDir string

func TestMain(m *testing.M) {
	m.Run()
	os.RemoveAll(binDir)
}

var build = sync.OnceValue(func() (err error) {
	binDir, err = os.MkdirTemp("", "release")
	if err != nil {
		return err
	}
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binDir, "../../../cmd/sandbox").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
})

// shell is a user's shell in an empty project, with the sandbox command on PATH.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T) *shell {
	testenv.Slow(t) // it builds the command
	testenv.Program(t, "go")
	must(t, build())
	top := imagetest.TempDir(t)
	for _, name := range []string{"home", "project", "outside"} {
		must(t, os.Mkdir(filepath.Join(top, name), 0o755))
	}
	return &shell{t, top + "/project", []string{
		"PATH=" + binDir + ":/usr/bin:/bin", "HOME=" + top + "/home", "OUTSIDE=" + top + "/outside", "LC_ALL=C",
	}}
}

// withImages adds the variables $STORE, $REF and $SAVED, which name the released
// images, and $BUSYBOX, since those images hold no programs.
func (s *shell) withImages() *shell {
	needAMD64(s.t)
	dir := unpack(s.t, "by-user")
	s.env = append(s.env, "STORE="+dir+"/store", "REF="+storedRef, "SAVED="+dir+"/saved", "BUSYBOX="+testenv.Program(s.t, "busybox"))
	return s
}

func (s *shell) command(script string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// output returns a script's standard output, whatever its exit status.
func (s *shell) output(script string) string {
	s.t.Helper()
	var stdout bytes.Buffer
	cmd := s.command(script)
	cmd.Stdout, cmd.Stderr = &stdout, s.t.Output()
	must(s.t, cmd.Start())
	_ = cmd.Wait()
	return stdout.String()
}

// flagForm is how a flag is typed.
type flagForm struct {
	shorthand  string
	takesValue bool
}

var flagLine = regexp.MustCompile(`(?m)^  (?:-(\w),|   ) --([\w-]+)( \S)?`)

func flagsIn(help string) map[string]flagForm {
	flags := map[string]flagForm{}
	for _, m := range flagLine.FindAllStringSubmatch(help, -1) {
		flags[m[2]] = flagForm{m[1], m[3] != ""}
	}
	return flags
}

// releasedFlags returns the flags of each released subcommand.
func releasedFlags(t *testing.T) map[string]map[string]flagForm {
	files, err := os.ReadDir("testdata/help")
	must(t, err)
	commands := map[string]map[string]flagForm{}
	for _, f := range files {
		name := strings.ReplaceAll(strings.TrimSuffix(f.Name(), ".txt"), "-", " ")
		commands[name] = flagsIn(read(t, "testdata/help", f.Name()))
	}
	if n := len(commands["run"]); n != 51 {
		t.Fatalf("read %d flags of run", n)
	}
	return commands
}

func TestFlagsKeepTheirForm(t *testing.T) {
	sh := newShell(t)
	for command, released := range releasedFlags(t) {
		// --help is reached only if every flag before it parses.
		line := "sandbox " + command
		for name, form := range released {
			value := ""
			if form.takesValue {
				value = " 1"
			}
			line += " --" + name + value
			if form.shorthand != "" {
				line += " -" + form.shorthand + value
			}
		}
		help := sh.output(line + " --help")
		if !strings.HasPrefix(help, "Usage: sandbox "+command) {
			t.Errorf("%s does not parse", line)
			continue
		}
		present := flagsIn(help)
		for name, want := range released {
			got, listed := present[name]
			if !listed || got.takesValue != want.takesValue || want.shorthand != "" && got.shorthand != want.shorthand {
				t.Errorf("sandbox %s --%s: got %+v (listed: %v), want %+v", command, name, got, listed, want)
			}
		}
	}
}

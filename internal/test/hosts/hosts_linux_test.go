package hosts

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/internal/tools/lab/image"
	"github.com/sandbox/sandbox/internal/tools/lab/job"
)

// needHost returns the lab's host, which must be one of those named.
func needHost(t *testing.T, names ...string) string {
	t.Helper()
	name := os.Getenv("SANDBOX_LAB_HOST")
	if !slices.Contains(names, name) {
		testenv.Lacks(t, "lab-host", "run make test-hosts HOSTS="+names[0])
	}
	return name
}

// tool returns the path of something that the lab has provided.
func tool(name string) string { return filepath.Join(os.Getenv(job.ToolsVar), name) }

// A host runs a shell script in a new copy of testdata, with the programs sandbox and
// readme on PATH. The script must succeed. The host returns all that it printed.
type host func(t *testing.T, script string) string

// prelude begins each script. The defaults suit a container.
const prelude = `set -e
exec 2>&1
fails() { if "$@"; then echo "this should have failed: $*"; exit 1; fi; }
app=$(mktemp -d -p "${WORKSPACES:-/srv}")
cp -R "${TESTDATA:-/mnt}/." "$app"
cd "$app"
`

// steps runs several scripts in one start of the host, and returns what each printed.
func (h host) steps(t *testing.T, scripts ...string) []string {
	t.Helper()
	const mark = "-- next step --\n"
	outputs := strings.Split(h(t, strings.Join(scripts, "\nprintf %s '"+mark+"'\n")), mark)
	if len(outputs) != len(scripts) {
		t.Fatalf("%d of %d steps ran", len(outputs), len(scripts))
	}
	return outputs
}

// eachUser runs a subtest for root and for the image's ordinary user.
func eachUser(t *testing.T, test func(t *testing.T, uid int)) {
	t.Run("root", func(t *testing.T) { test(t, 0) })
	t.Run("user", func(t *testing.T) { test(t, image.User) })
}

// run runs a program that must succeed, and returns what it printed.
func run(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, command(t, args...))
}

func command(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), testbox.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Replace(cmd.String(), prelude, "", 1), err, out)
	}
	return string(out)
}

// says checks that a text has each of the phrases.
func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// omits checks that a text has none of the phrases.
func omits(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Errorf("%q should not be in:\n%s", phrase, text)
		}
	}
}

// find returns what the first group of a pattern matches.
func find(t *testing.T, text, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("nothing matches %s in:\n%s", pattern, text)
	}
	return match[1]
}

// recipe returns the first code block of docs/hosts.md that contains key.
func recipe(t *testing.T, key string) string {
	t.Helper()
	page, err := os.ReadFile("../../../docs/hosts.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?ms)^```\\w*\n(.*?)^```$").FindAllStringSubmatch(string(page), -1) {
		if strings.Contains(block[1], key) {
			return strings.ReplaceAll(block[1], "\\\n", " ")
		}
	}
	t.Fatalf("docs/hosts.md has no recipe with %q", key)
	return ""
}

// dockerFlags returns the flags of the documented `docker run` that contains key.
func dockerFlags(t *testing.T, key string) []string {
	t.Helper()
	return strings.Fields(find(t, recipe(t, key), `docker run (.*) IMAGE`))
}

// A recipe that the lab no longer finds should fail in the quick run already.
func TestRecipesAreFound(t *testing.T) {
	for _, key := range []string{fallbackRecipe, podRecipe, profileRecipe, disabledRecipe} {
		recipe(t, key)
	}
	for _, key := range []string{namespacesRecipe, ubuntuDockerRecipe} {
		says(t, strings.Join(dockerFlags(t, key), " "), key)
	}
}

// These keys pick the recipes.
const (
	fallbackRecipe     = "--optional namespaces"
	namespacesRecipe   = "apparmor=unconfined"
	ubuntuDockerRecipe = "apparmor=sandbox-userns"
	podRecipe          = "kind: Pod"
	profileRecipe      = "--apparmor-profile"
	disabledRecipe     = "--disabled"
)

package surface

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// pages returns each page's text by its path.
func pages(t *testing.T) map[string]string {
	top, _ := filepath.Glob(root + "/*.md")
	docs, _ := filepath.Glob(root + "/docs/*.md")
	texts := map[string]string{}
	for _, name := range append(top, docs...) {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		texts[name] = string(data)
	}
	return texts
}

func eachSnippet(t *testing.T, language string, check func(page, code string)) {
	count := 0
	for name, text := range pages(t) {
		for _, m := range fence.FindAllStringSubmatch(text, -1) {
			if m[1] == language {
				count++
				check(name, m[2])
			}
		}
	}
	if count == 0 {
		t.Errorf("no %s snippet found", language)
	}
}

// context is what a Go snippet may take for granted.
const context = `
var (
	ctx      context.Context
	err      error
	t        *testing.T
	sb       *sandbox.Sandbox
	session  *sandbox.Session
	cp       *sandbox.Checkpoint
	res      *sandbox.Result
	changes  *rootfs.Changes
	approved bool
	key, dir string
	askTheUser func(context.Context, string, int) bool
)
`

// Where two packages share a name, a snippet means this one.
var preferred = []string{
	"os/exec", "net/http", "log/slog", "io/fs", "github.com/modelcontextprotocol/go-sdk/mcp",
}

func TestGoSnippetsCompile(t *testing.T) {
	testenv.Slow(t)
	l := load(t)
	byName := map[string]string{}
	for _, p := range append(append(l.all, preferred...), l.public...) {
		if !strings.Contains(p, ".") || strings.HasPrefix(p, module) || strings.HasSuffix(p, "/mcp") {
			byName[path.Base(p)] = p
		}
	}
	eachSnippet(t, "go", func(page, code string) {
		if name := path.Base(page); name == "temporal.md" || name == "adapters.md" || strings.Contains(code, agentsCall) {
			return // the tests of the modules under contrib check these
		}
		source := code
		if !strings.HasPrefix(code, "package ") {
			if !strings.HasPrefix(code, "func ") {
				source = "func _() error {\n" + code + "\nreturn nil }"
			}
			source = context + source
			for name, p := range byName {
				if strings.Contains(source, name+".") && !strings.Contains(context, "\t"+name+" ") {
					source = fmt.Sprintf("import %q\n", p) + source
				}
			}
			source = "package snippet\n" + source
		}
		fset := token.NewFileSet()
		file, err := parser.ParseFile(fset, "snippet", source, 0)
		if err != nil {
			t.Errorf("%s: %v\n%s", page, err, code)
			return
		}
		config := types.Config{Importer: l, Error: func(err error) {
			if msg := err.Error(); !strings.Contains(msg, "not used") && !strings.Contains(msg, "no new variables") {
				t.Errorf("%s: %v\n%s", page, err, code)
			}
		}}
		_, _ = config.Check("snippet", fset, []*ast.File{file}, nil)
	})
}

// agentsCall marks the README's snippet for agents.
const agentsCall = "anthropictools.Tools("

func TestReadmeStartsWithTheAgentsFiveLines(t *testing.T) {
	example, err := os.ReadFile(root + "/contrib/anthropic/example/main.go")
	if err != nil {
		t.Fatal(err)
	}
	const twoScreens = 48
	top := strings.Join(strings.SplitAfter(pages(t)[root+"/README.md"], "\n")[:twoScreens], "")
	var lines []string
	for _, m := range fence.FindAllStringSubmatch(top, -1) {
		if strings.Contains(m[2], agentsCall) {
			lines = strings.Split(strings.TrimSpace(m[2]), "\n")
		}
	}
	if len(lines) != 5 {
		t.Fatalf("got %q", lines)
	}
	for _, line := range lines {
		if !strings.Contains(string(example), strings.TrimSuffix(line, "params)")) {
			t.Errorf("the example lacks %s", line)
		}
	}
}

// Most shell snippets need a network or a host to change, so they are parsed,
// and each flag that they give the sandbox command must be one that it has.
func TestShellSnippets(t *testing.T) {
	testenv.Slow(t)
	program := filepath.Join(t.TempDir(), "sandbox")
	if out, err := exec.Command(testenv.Program(t, "go"), "build", "-o", program, module+"/cmd/sandbox").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	use := regexp.MustCompile(`(?m)^(?:sudo )?sandbox ((?:run|doctor|mcp|image \w+|session \w+|vm \w+))(.*)`)
	flag := regexp.MustCompile(` (--[a-z][a-z-]*)`)
	eachSnippet(t, "sh", func(page, code string) {
		parse := exec.Command(testenv.Program(t, "bash"), "-n")
		parse.Stdin = strings.NewReader(code)
		if out, err := parse.CombinedOutput(); err != nil {
			t.Errorf("%s: %s\n%s", page, out, code)
		}
		for _, m := range use.FindAllStringSubmatch(strings.ReplaceAll(code, "\\\n", " "), -1) {
			help, _ := exec.Command(program, append(strings.Fields(m[1]), "--help")...).CombinedOutput()
			own := regexp.MustCompile(` -- | -c | #`).Split(m[2], 2)[0]
			for _, f := range flag.FindAllStringSubmatch(own, -1) {
				if !regexp.MustCompile(f[1] + `\s`).Match(help) {
					t.Errorf("%s: sandbox %s has no %s", page, m[1], f[1])
				}
			}
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]+)(?:#[^)]*)?\)`)
	for name, text := range pages(t) {
		for _, m := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(name), m[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// Shelltool shows what a coding agent does with package agenttools. Commands work on a copy-on-write
// view of a directory, and nothing is written there until a person has read the diff.
//
// Each argument stands for one tool call by a model. It is a script, or the word undo,
// which takes back the last script that changed files:
//
//	go run ./examples/shelltool DIR 'echo hello > greeting' 'rm greeting' undo 'cat greeting'
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"unicode"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/rootfs"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: shelltool DIR (SCRIPT | undo)...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:], os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, scripts []string, in io.Reader, out io.Writer) error {
	sb, err := sandbox.New(sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()), sandbox.WithToolchains())
	if err != nil {
		return err
	}
	defer sb.Close()

	// One session for the conversation, so that each call sees the last one's work.
	s, err := sb.Open(ctx)
	if err != nil {
		return err
	}
	tools := agenttools.New(s)
	for _, script := range scripts {
		fmt.Fprintf(out, "$ %s\n%s\n\n", visible(script), visible(call(ctx, tools, script)))
	}
	return review(ctx, s, in, out)
}

// call answers one tool call. An error is for the model too, and says what to do next.
func call(ctx context.Context, tools *agenttools.Set, script string) string {
	var reply fmt.Stringer
	var err error
	if script == "undo" {
		reply, err = tools.Undo(ctx)
	} else {
		reply, err = tools.Shell(ctx, agenttools.ShellArgs{Command: script})
	}
	if err != nil {
		return "error: " + err.Error()
	}
	return reply.String()
}

// review shows the changes, and applies them if the user agrees. Changes takes a
// snapshot, so a background process cannot alter them after the user has read them.
func review(ctx context.Context, s *sandbox.Session, in io.Reader, out io.Writer) error {
	changes, err := s.Changes(ctx)
	if err != nil {
		return err
	}
	defer changes.Close()
	tracked := rootfs.SkipIgnored()
	n := len(changes.List(tracked))
	if n == 0 {
		fmt.Fprintln(out, "No changes.")
		return nil
	}
	var diff strings.Builder
	if err := changes.Diff(&diff, tracked); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s\nApply %d changes? [y/N] ", visible(diff.String()), n)
	answer, _ := bufio.NewReader(in).ReadString('\n')
	if strings.TrimSpace(answer) != "y" {
		return nil
	}
	return changes.Apply(ctx, tracked)
}

// visible escapes control characters, which a command could use to hide lines of its
// diff from the reader.
func visible(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

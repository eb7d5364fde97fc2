package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/pflag"
)

// command is one subcommand. Each file registers its own from init.
type command struct {
	name    string // one or two words, such as "image pull"
	args    string // what follows the flags in the usage line
	summary string
	help    string // more text for --help, if any
	// stopAtArgs ends flag parsing at the first word that is not a flag, so that the
	// flags of a sandboxed program are passed to it.
	stopAtArgs bool
	// setup declares the flags, and returns what to do once they are parsed.
	setup func(flags *pflag.FlagSet) action
}

type action func(ctx context.Context, args []string) error

var commands []command

func register(c command) { commands = append(commands, c) }

func dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 {
		listCommands(os.Stderr, "")
		return exitStatus(exitFailed)
	}
	switch args[0] {
	case "--version":
		args = []string{"version"}
	case "help", "-h", "--help":
		if len(args) == 1 {
			listCommands(os.Stdout, "")
			return nil
		}
		args = append(slices.Clone(args[1:]), "--help")
	}
	for _, c := range commands {
		words := strings.Fields(c.name)
		if len(args) >= len(words) && slices.Equal(args[:len(words)], words) {
			return c.run(ctx, args[len(words):])
		}
	}
	group := args[0] + " "
	switch {
	case !slices.ContainsFunc(commands, func(c command) bool { return strings.HasPrefix(c.name, group) }):
		return fmt.Errorf("unknown command %q; to run a program use `sandbox run -- %s`, and see `sandbox help`", args[0], shellWords(args))
	case len(args) == 1:
		listCommands(os.Stderr, group)
		return exitStatus(exitFailed)
	case args[1] == "-h" || args[1] == "--help":
		listCommands(os.Stdout, group)
		return nil
	}
	return fmt.Errorf("unknown command %q; see `sandbox help %s`", group+args[1], args[0])
}

func (c command) run(ctx context.Context, args []string) error {
	flags := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetInterspersed(!c.stopAtArgs)
	flags.SetOutput(io.Discard)
	do := c.setup(flags)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		c.printHelp(flags)
		return nil
	case err != nil && c.name == "run":
		return fmt.Errorf("%w%s; see `sandbox help run`", err, dockerAdvice(err))
	case err != nil:
		return fmt.Errorf("%w; see `sandbox help %s`", err, c.name)
	case c.args == "" && flags.NArg() > 0:
		return fmt.Errorf("%s takes no arguments, but got %q", c.name, flags.Arg(0))
	}
	return do(ctx, flags.Args())
}

func (c command) printHelp(flags *pflag.FlagSet) {
	fmt.Printf("Usage: %s\n\n%s.\n", strings.TrimSpace("sandbox "+c.name+" [flags] "+c.args), c.summary)
	if c.help != "" {
		fmt.Printf("\n%s\n", c.help)
	}
	if flags.HasFlags() {
		fmt.Printf("\nFlags:\n%s", strings.ReplaceAll(flags.FlagUsagesWrapped(120), "[=true|false]", strings.Repeat(" ", 13)))
	}
}

func listCommands(w io.Writer, prefix string) {
	fmt.Fprint(w, "Usage: sandbox COMMAND [flags]\n\nCommands:\n")
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, c := range slices.SortedFunc(slices.Values(commands), func(a, b command) int { return strings.Compare(a.name, b.name) }) {
		if strings.HasPrefix(c.name, prefix) {
			fmt.Fprintf(table, "  %s\t%s\n", c.name, c.summary)
		}
	}
	table.Flush()
	fmt.Fprint(w, "\nTry: sandbox run -c 'make test'\n`sandbox help COMMAND` lists a command's flags.\n")
}

// interruptible returns a context that SIGINT, SIGTERM or SIGHUP cancels.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
}

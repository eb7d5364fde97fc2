package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"
)

func init() {
	register(command{name: "session list", summary: "List the sessions that `sandbox run --session` made", setup: sessionList})
}

// sessionInfo is one entry of `sandbox session list --json`.
type sessionInfo struct {
	Name      string    `json:"name"`
	Workspace string    `json:"workspace,omitempty"`
	Image     string    `json:"image,omitempty"`
	Undo      int       `json:"undo"` // how many runs can be undone
	LastUsed  time.Time `json:"last_used,omitzero"`
	InUse     bool      `json:"in_use"`
	Error     string    `json:"error,omitempty"` // why its record cannot be read
}

func sessionList(flags *pflag.FlagSet) action {
	asJSON := flags.Bool("json", false, "print a JSON array")
	return func(context.Context, []string) error {
		sessions, err := listSessions()
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(sessions)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "NAME\tLAST USED\tUNDO\tIMAGE\tWORKSPACE")
		for _, s := range sessions {
			used := strings.ToLower(units.HumanDuration(time.Since(s.LastUsed))) + " ago"
			if s.InUse {
				used = "in use"
			} else if s.Error != "" {
				used = "unreadable"
				say("%s", s.Error)
			}
			fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", s.Name, used, s.Undo, shellWord(cmp.Or(s.Image, "-")), shellWord(cmp.Or(s.Workspace, "-")))
		}
		return table.Flush()
	}
}

// listSessions reads only the records, so it opens no sandbox and waits for no session.
func listSessions() ([]sessionInfo, error) {
	base, err := sessionsDir()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(base)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sessions := []sessionInfo{}
	for _, entry := range entries {
		if !entry.IsDir() || checkName(entry.Name()) != nil {
			continue
		}
		l := &lasting{name: entry.Name(), dir: filepath.Join(base, entry.Name())}
		l.record, err = readRecord(l.dir)
		if l.record.Draft {
			continue
		}
		info := sessionInfo{
			Name: l.name, Workspace: string(l.record.Workspace.Path), Image: string(l.record.Image.Ref),
			Undo: len(l.undoable()), LastUsed: l.record.LastUsed, InUse: isLocked(l.dir),
		}
		if err != nil {
			info.Error = message(l.failed(err))
		}
		sessions = append(sessions, info)
	}
	return sessions, nil
}

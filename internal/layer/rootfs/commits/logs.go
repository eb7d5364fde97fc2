package commits

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

// stashLog is the list of stashes. It is the only log from which commands can remove a line.
const stashLog = "logs/refs/stash"

// parseLogLine returns the ids that a ref moved from and to.
func parseLogLine(format gitdata.Format, line string) (from, to gitdata.ID, ok bool) {
	line, ended := strings.CutSuffix(line, "\n")
	first, rest, _ := strings.Cut(line, " ")
	second, rest, _ := strings.Cut(rest, " ")
	// The message follows the first tab after the address.
	address := strings.IndexByte(rest, '>') + 1
	when, message, _ := strings.Cut(rest[address:], "\t")
	if !ended || !gitdata.ValidIdentity(rest[:address+len(when)]) || strings.ContainsAny(message, "\n\x00") {
		return "", "", false
	}
	from, okFrom := format.ParseID(first)
	to, okTo := format.ParseID(second)
	return from, to, okFrom && okTo
}

// checkLogSizes bounds the logs together, since all are in memory at once. Sparse files and
// hard links let commands make any number of large ones at no cost.
func (m *merger) checkLogSizes() error {
	var total int64
	for _, name := range m.changedBeneath("logs/refs") {
		if f := m.Files[name]; f.New != nil {
			total += f.New.Size()
		}
		if total > maxLogs {
			return refuse("logs", fmt.Errorf("together they are over the limit of %d MiB", maxLogs>>20))
		}
	}
	return nil
}

// lastLogged returns the value that a log's last line gives its ref.
func (m *merger) lastLogged(log *io.SectionReader) (gitdata.ID, bool) {
	data, _ := readAll("", log, maxText)
	start := bytes.LastIndexByte(bytes.TrimSuffix(data, []byte("\n")), '\n') + 1
	_, to, ok := parseLogLine(m.format, string(data[start:]))
	return to, ok && !to.IsZero()
}

// firstLogged returns the value that a log's first line moved its ref from.
func (m *merger) firstLogged(log *io.SectionReader) (gitdata.ID, bool) {
	data, _ := readAll("", log, maxText)
	from, _, ok := parseLogLine(m.format, string(data[:bytes.IndexByte(data, '\n')+1]))
	return from, ok && !from.IsZero()
}

// logChange is what happens to one of the host's logs.
type logChange struct {
	path     string
	kept     []byte
	added    []string
	deleted  bool
	conflict bool
}

func (m *merger) changedLogs() (logs []logChange, err error) {
	names := m.changedBeneath("logs/refs")
	if _, changed := m.Files[m.own("logs/HEAD")]; changed {
		names = append(names, m.own("logs/HEAD"))
	}
	for _, name := range names {
		ref := m.own("HEAD")
		if name != m.own("logs/HEAD") {
			ref = strings.TrimPrefix(name, "logs/")
		}
		v, err := m.final(ref)
		if err != nil {
			return nil, err
		}
		if v == (value{}) {
			continue
		}
		log, changed, err := m.compareLog(name)
		if err != nil {
			return nil, err
		}
		if changed {
			logs = append(logs, log)
		}
	}
	for _, mv := range m.moves {
		if name := "logs/" + mv.path; mv.to == (value{}) && !m.modified(name).IsZero() {
			logs = append(logs, logChange{path: name, deleted: true})
		}
	}
	return logs, nil
}

func (m *merger) compareLog(name string) (log logChange, changed bool, err error) {
	f := m.Files[name]
	ours, errOurs := readAll(name, f.New, maxText)
	base, errBase := readAll(name, f.Base, maxText)
	host, errHost := m.read(name, maxText)
	if err := errors.Join(errOurs, errBase, errHost); err != nil {
		return log, false, err
	}
	if name == stashLog {
		log = logChange{path: name, conflict: f.Unknown || !bytes.Equal(host, base)}
		for line := range strings.Lines(string(ours)) {
			log.added = append(log.added, line)
			if _, _, ok := parseLogLine(m.format, line); !ok {
				break // planLogs refuses it
			}
		}
		return log, !bytes.Equal(ours, host), nil
	}
	log = logChange{path: name, kept: host}
	inHost, inBase := countLines(host), countLines(base)
	for line := range strings.Lines(string(ours)) {
		if _, _, ok := parseLogLine(m.format, line); !ok {
			continue // millions of short lines would take many times the log's size
		}
		if inHost[line] <= 0 && inBase[line] <= 0 {
			log.added = append(log.added, line)
		}
		inHost[line]--
		inBase[line]--
	}
	return log, log.added != nil, nil
}

func countLines(text []byte) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(string(text)) {
		counts[line]++
	}
	return counts
}

func (m *merger) planLogs(h *history, plan Plan) error {
	logs, err := m.changedLogs()
	for _, log := range logs {
		if log.conflict {
			return &MovedError{[]string{log.path}}
		}
		content := log.kept
		for _, line := range log.added {
			// A bad line is dropped. Otherwise a commit that was refused would stay in
			// the way even after it had been amended.
			err := m.checkLogLine(h, line)
			switch {
			case err == nil:
				content = append(content, line...)
			case log.path == stashLog || h.fatal != nil:
				return refuse(log.path, err)
			}
		}
		plan[log.path] = content
	}
	return err
}

func (m *merger) checkLogLine(h *history, line string) error {
	from, to, ok := parseLogLine(m.format, line)
	if !ok {
		return errors.New("a line is malformed")
	}
	for _, id := range []gitdata.ID{from, to} {
		if id.IsZero() {
			continue
		}
		if err := h.needAny(id); err != nil {
			return err
		}
	}
	return nil
}

package shellstate

import (
	"iter"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// State is a shell's state at one moment. The zero State is an unknown one.
type State struct {
	id      string // of the file that the shell had read
	isBash  bool
	entries map[string]string // by key, the code that brings each part back
}

// The keys sort in the order in which the file must have them. cd sets OLDPWD, so it precedes
// the variables. Options such as extglob decide how functions parse.
const (
	keyDirectory = "1:directory"
	keyUmask     = "1:umask"
	keyOption    = "2:option:"
	keyVariable  = "3:variable:"
	keyFunction  = "4:function:"
)

// Report is what a [Script] printed. Before and After are nil if it did not print them whole.
type Report struct {
	Before, After *State
	// Gone is the shell's directory, if it could not be entered. The command has then not run.
	Gone string
}

// ParseReport reads a script's standard output. The command can write there too, but all
// that it can spoil is its own shell's state.
func ParseReport(output string) (r Report) {
	fields := strings.Split(output, "\x00")
	for len(fields) > 2 {
		switch tag := fields[0]; {
		case tag == tagGone:
			r.Gone, fields = fields[1], fields[2:]
		case len(fields) <= 5:
			return r
		case tag == tagBefore:
			r.Before, fields = parseState(fields[1:5]), fields[5:]
		case tag == tagAfter:
			r.After, fields = parseState(fields[1:5]), fields[5:]
		default:
			return r
		}
	}
	return r
}

// shellsOwn lists the variables that a shell sets by itself, besides those named BASH*.
var shellsOwn = []string{
	"_", "COMP_WORDBREAKS", "DIRSTACK", "EPOCHREALTIME", "EPOCHSECONDS", "EUID", "FUNCNAME", "GROUPS", "HISTCMD", "LINENO",
	"OPTIND", "PIPESTATUS", "PPID", "PWD", "RANDOM", "SECONDS", "SHELLOPTS", "SHLVL", "SRANDOM", "UID",
}

func parseState(fields []string) *State {
	dir, umask, variables, functions := strings.TrimSuffix(fields[0], "\n"), strings.TrimSpace(fields[1]), fields[2], fields[3]
	s := &State{entries: map[string]string{keyUmask: "umask " + quote(umask)}}
	if dir != "" {
		s.entries[keyDirectory] = "cd -- " + quote(dir) + " || __sandbox_gone=" + quote(dir)
	}
	// bash prints all its functions in one piece.
	s.entries[keyFunction] = functions
	for line := range assignments(variables) {
		name, value := splitAssignment(line)
		switch {
		case name == "__sandbox_id":
			s.id = strings.Trim(value, `"'`)
		case name == "BASHOPTS":
			for option := range strings.SplitSeq(strings.Trim(value, `"'`), ":") {
				s.entries[keyOption+option] = "shopt -s " + quote(option)
			}
		case name == "BASH_VERSION":
			s.isBash = true
		case !syntax.ValidName(name), strings.HasPrefix(name, ownPrefix), slices.Contains(shellsOwn, name):
		case strings.HasPrefix(name, "BASH") && name != "BASH_ENV":
		default:
			// sh prints an exported variable twice. Unsetting drops the attributes that it inherits.
			if s.entries[keyVariable+name] == "" {
				s.entries[keyVariable+name] = removal(keyVariable + name)
			}
			s.entries[keyVariable+name] += "\n" + line
		}
	}
	return s
}

// assignments splits what `declare -p`, `set` or `export -p` prints at the line ends that are
// outside quotes.
func assignments(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		var open byte // the quote that is open, with '$' for $'
		start := 0
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\\' && open != '\'':
				i++
			case open == 0 && strings.HasPrefix(text[i:], "$'"):
				open, i = '$', i+1
			case open == 0 && (c == '"' || c == '\''):
				open = c
			case open != '$' && c == open, open == '$' && c == '\'':
				open = 0
			case open == 0 && c == '\n':
				if !yield(text[start:i]) {
					return
				}
				start = i + 1
			}
		}
	}
}

// splitAssignment takes `declare -x NAME=VALUE`, `export NAME=VALUE` or `NAME=VALUE`.
func splitAssignment(line string) (name, value string) {
	head, value, _ := strings.Cut(line, "=")
	return head[strings.LastIndexByte(head, ' ')+1:], value
}

// AddFunctions adds the functions that command defines at its top level, if the shell is one
// that cannot print its functions.
func (s *State) AddFunctions(command string) {
	if s.isBash || len(command) > maxVariable {
		return
	}
	file, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(command), "")
	if err != nil {
		return
	}
	for _, statement := range file.Stmts {
		if f, ok := statement.Cmd.(*syntax.FuncDecl); ok && f.Name != nil {
			var code strings.Builder
			if syntax.NewPrinter().Print(&code, statement) == nil {
				s.entries[keyFunction+f.Name.Value] = code.String()
			}
		}
	}
}

package patch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Replaced is the outcome of [Replace].
type Replaced struct {
	Content string
	Count   int
	// Lines names the first places, such as "3, 18".
	Lines string
}

// Replace replaces the one occurrence of oldText in content or, with all, each of them. The result
// has at most limit bytes.
//
// A newline in oldText matches either kind of line end, and one in newText becomes the kind that it
// replaces. But texts that differ only in their line ends are taken as they are.
func Replace(content, oldText, newText string, all bool, limit int) (Replaced, error) {
	switch {
	case oldText == newText:
		return Replaced{}, errors.New("old_text and new_text are the same; put the changed text in new_text")
	case oldText == "" && strings.TrimPrefix(content, bom) != "":
		return Replaced{}, errors.New("old_text is empty; give the text to replace, or to insert, a neighbouring line in both old_text and new_text")
	case oldText == "":
		return Replaced{content + newText, 1, "1"}, nil
	}
	if strings.HasPrefix(content, bom) && strings.HasPrefix(oldText, bom) && len(oldText) > len(bom) {
		oldText, newText = oldText[len(bom):], strings.TrimPrefix(newText, bom)
	}
	// Only an edit that is about the line ends themselves takes them as they are.
	aboutEnds := toLF(oldText) == toLF(newText) || strings.Contains(toLF(oldText), "\r")
	plain := content
	if !aboutEnds || !strings.Contains(content, oldText) {
		plain, oldText, newText = toLF(content), toLF(oldText), toLF(newText)
	}
	count, lines := occurrences(plain, oldText, !all)
	switch {
	case count == 0:
		return Replaced{}, notFound(plain, oldText, newText)
	case count > 1 && !all:
		return Replaced{}, fmt.Errorf("old_text occurs %d times, at lines %s; add the text around the one that you mean, or set replace_all",
			count, listLines(lines, count))
	case int64(len(content))+int64(count)*int64(len(newText)-len(oldText)) > int64(limit):
		return Replaced{}, fmt.Errorf("the file would be over %d MiB; change it with a command", limit>>20)
	}
	done := Replaced{Count: count, Lines: listLines(lines, count)}
	if len(plain) == len(content) {
		done.Content = strings.ReplaceAll(content, oldText, newText)
	} else {
		done.Content = replaceKeepingEnds(content, plain, oldText, newText)
	}
	return done, nil
}

func toLF(s string) string { return strings.ReplaceAll(s, "\r\n", "\n") }

// occurrences counts part in s, and returns the indexes of the first lines that it starts on.
// It is Knuth, Morris and Pratt's search, which stays linear where matches overlap.
func occurrences(s, part string, overlapping bool) (count int, lines []int) {
	if len(part) > len(s) {
		return 0, nil
	}
	border := make([]int32, len(part)+1) // of each prefix: its longest end that is also its start
	advance := func(matched int32, c byte) int32 {
		for matched > 0 && part[matched] != c {
			matched = border[matched]
		}
		if part[matched] == c {
			matched++
		}
		return matched
	}
	for i := 1; i < len(part); i++ {
		border[i+1] = advance(border[i], part[i])
	}
	var matched int32
	for i := range len(s) {
		if matched = advance(matched, s[i]); int(matched) < len(part) {
			continue
		}
		if count++; count <= listed {
			lines = append(lines, strings.Count(s[:i+1-len(part)], "\n"))
		}
		if matched = border[matched]; !overlapping {
			matched = 0
		}
	}
	return count, lines
}

func notFound(plain, oldText, newText string) error {
	t, err := splitText(strings.TrimPrefix(plain, bom))
	if err != nil || strings.Count(oldText, "\n") > MaxLines {
		return errors.New("old_text is not in the file; read the file again, and copy the text exactly")
	}
	hint := t.nearest(slices.Collect(strings.Lines(oldText)), true)
	switch bare := strings.TrimSuffix(oldText, "\n"); {
	case bare != "" && strings.HasSuffix(plain, bare):
		hint = "it is at the end but for its last newline, which the file lacks"
	case len(newText) > 16:
		if count, lines := occurrences(plain, newText, false); count == 1 {
			hint += fmt.Sprintf("; new_text is there already, at line %d", lines[0]+1)
		}
	}
	return fmt.Errorf("old_text is not in the file: %s; read the file again, and copy the text exactly", hint)
}

// replaceKeepingEnds finds oldText in plain, which is content with LF for each CRLF, and replaces
// it in content.
func replaceKeepingEnds(content, plain, oldText, newText string) string {
	var out strings.Builder
	// take moves on by n bytes of plain, and returns the part of content that they stand for.
	at, lastEnd := 0, ""
	take := func(n int) string {
		from := at
		for range n {
			switch {
			case strings.HasPrefix(content[at:], "\r\n"):
				at, lastEnd = at+1, "\r\n"
			case content[at] == '\n':
				lastEnd = "\n"
			}
			at++
		}
		plain = plain[n:]
		return content[from:at]
	}
	newLines := strings.Split(newText, "\n")
	nextEnd := -1 // the index in content of a newline that is not before at, or its length
	for {
		before := strings.Index(plain, oldText)
		if before < 0 {
			return out.String() + content[at:]
		}
		out.WriteString(take(before))
		old := take(len(oldText))
		if nextEnd < at {
			line, _, _ := strings.Cut(content[at:], "\n")
			nextEnd = at + len(line)
		}
		end := lastEnd
		if nextEnd < len(content) && !strings.Contains(old, "\n") {
			end = endOf(content[:nextEnd+1])
		}
		writeLines(&out, newLines, old, end)
	}
}

// writeLines writes lines in place of old. Lines that stay at the end keep their line ends, others
// take those of old in turn, and any further ones get fallback.
func writeLines(out *strings.Builder, lines []string, old, fallback string) {
	olds := strings.SplitAfter(old, "\n")
	shift, kept := len(olds)-len(lines), 0
	for kept < min(len(olds), len(lines)) && exact.key(olds[len(olds)-1-kept]) == lines[len(lines)-1-kept] {
		kept++
	}
	for i, line := range lines[:len(lines)-1] {
		out.WriteString(line)
		switch {
		case i >= len(lines)-kept:
			out.WriteString(endOf(olds[i+shift]))
		case i < len(olds)-1:
			out.WriteString(endOf(olds[i]))
		default:
			out.WriteString(fallback)
		}
	}
	out.WriteString(lines[len(lines)-1])
}

func endOf(line string) string {
	if strings.HasSuffix(line, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

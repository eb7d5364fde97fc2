package policy

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// checker compares a file's syntax tree with the Policy type before the file is
// decoded. The TOML decoder alone is too lax. It ignores the case of keys, so
// "Memory" would silently replace "memory", and it would read "timeout = 30" as
// nanoseconds. Its errors also name Go types, which mean nothing to a file's author.
type checker struct {
	parser unstable.Parser
	data   []byte
	at     uint32 // the offset of the key or value being checked
}

// place is a key or table of the format: its dotted name, and the Go type that it
// decodes into.
type place struct {
	name string
	typ  reflect.Type
}

func checkKeys(data []byte) error {
	c := checker{data: data}
	// Check the version first, so that the new keys of a newer file are not reported
	// as misspellings.
	for _, pass := range []func() error{c.version, c.document} {
		c.parser.Reset(data)
		if err := pass(); err != nil {
			return fmt.Errorf("line %d: %w", 1+bytes.Count(data[:c.at], []byte("\n")), err)
		}
	}
	if err := c.parser.Error(); err != nil {
		// The parser's error has no line number. The decoder's error for the same
		// mistake has.
		var nothing struct{}
		return syntaxError(data, cmp.Or(toml.Unmarshal(data, &nothing), err))
	}
	return nil
}

func (c *checker) version() error {
	for c.parser.NextExpression() && c.parser.Expression().Kind == unstable.KeyValue {
		e := c.parser.Expression()
		key := e.Key()
		if !key.Next() || string(key.Node().Data) != "version" || e.Value().Kind != unstable.Integer {
			continue
		}
		c.at = key.Node().Raw.Offset
		switch n, err := strconv.ParseInt(string(e.Value().Data), 0, 64); {
		case err != nil || n < 1:
			return fmt.Errorf("version %.20s does not exist: want %d", e.Value().Data, Version)
		case n > Version:
			return fmt.Errorf("version %d is newer than this program reads (%d); upgrade it", n, Version)
		}
	}
	return nil
}

// document checks every header and key of the file.
func (c *checker) document() error {
	root := place{typ: reflect.TypeFor[Policy]()}
	table := root
	for c.parser.NextExpression() {
		e := c.parser.Expression()
		if e.Kind == unstable.KeyValue {
			if err := c.keyValue(table, e); err != nil {
				return err
			}
			continue
		}
		header, err := c.descend(root, e.Key())
		if err != nil {
			return err
		}
		table, err = header.open(e.Kind == unstable.ArrayTable)
		if err != nil {
			return err
		}
	}
	return nil
}

// open returns the table that a [header] or a [[header]] starts.
func (p place) open(repeated bool) (place, error) {
	kind := p.typ.Kind()
	list := kind == reflect.Slice && p.typ.Elem().Kind() == reflect.Struct
	table := kind == reflect.Struct || kind == reflect.Map
	switch {
	case list && repeated:
		return place{p.name, p.typ.Elem()}, nil
	case table && !repeated:
		return p, nil
	case list:
		return p, fmt.Errorf("write [[%s]] above each entry", p.name)
	case table:
		return p, fmt.Errorf("write [%s], with single brackets", p.name)
	}
	return p, p.mismatch()
}

// descend follows a dotted key from the table p, and returns the place that it
// names.
func (c *checker) descend(p place, key unstable.Iterator) (place, error) {
	for key.Next() {
		c.at = key.Node().Raw.Offset
		word := string(key.Node().Data)
		name := strings.TrimPrefix(p.name+"."+word, ".")
		switch p.typ.Kind() {
		case reflect.Map:
			if !key.IsLast() {
				return p, fmt.Errorf(`%s: quote a name that has dots: "example.com" = "192.0.2.1"`, p.name)
			}
			p = place{p.name, p.typ.Elem()}
		case reflect.Struct:
			keys := p.keys()
			i := slices.IndexFunc(keys, func(k place) bool { return k.name == name })
			if i < 0 || strings.Contains(word, ".") {
				return p, fmt.Errorf("unknown key %.80q; %s", name, p.suggest(word))
			}
			p = keys[i]
		default:
			return p, p.mismatch()
		}
	}
	return p, nil
}

// keys lists the keys of a table.
func (p place) keys() (keys []place) {
	for f := range p.typ.Fields() {
		if word := f.Tag.Get("toml"); word != "" {
			keys = append(keys, place{strings.TrimPrefix(p.name+"."+word, "."), f.Type})
		}
	}
	return keys
}

func (p place) word() string { return p.name[strings.LastIndexByte(p.name, '.')+1:] }

// suggest returns a hint for an unknown key. Often the key exists, but under another
// header.
func (p place) suggest(word string) string {
	word = strings.ReplaceAll(strings.ToLower(word), "-", "_")
	var here []string
	for _, k := range p.keys() {
		here = append(here, k.word())
	}
	if slices.Contains(here, word) {
		return "write " + word
	}
	if p.typ == reflect.TypeFor[Secret]() {
		return "a secret has env (the name of a variable, never the value), hosts, headers, params and prefix"
	}
	top := place{typ: reflect.TypeFor[Policy]()}.keys()
	for _, table := range top {
		if table.typ.Kind() != reflect.Struct {
			if table.name == word {
				return word + " belongs above the first [header]"
			}
		} else if slices.ContainsFunc(table.keys(), func(k place) bool { return k.word() == word }) {
			return fmt.Sprintf("%s belongs under [%s]", word, table.name)
		}
	}
	return "the keys here are " + strings.Join(here, ", ")
}

func (c *checker) keyValue(table place, e *unstable.Node) error {
	p, err := c.descend(table, e.Key())
	if err != nil {
		return err
	}
	return c.value(p, e.Value())
}

func (c *checker) value(p place, v *unstable.Node) error {
	if v.Raw.Length > 0 {
		c.at = v.Raw.Offset
	}
	if kinds, _ := p.takes(); !slices.Contains(kinds, v.Kind) {
		return p.mismatch()
	}
	var err error
	switch v.Kind {
	case unstable.Array:
		for items := v.Children(); err == nil && items.Next(); {
			err = c.value(place{p.name, p.typ.Elem()}, items.Node())
		}
		return err
	case unstable.InlineTable:
		for items := v.Children(); err == nil && items.Next(); {
			err = c.keyValue(p, items.Node())
		}
		return err
	case unstable.String:
		err = checkText(p.typ, v.Data)
	case unstable.Integer, unstable.Float:
		if v.Data[0] == '-' {
			err = fmt.Errorf("%.40s is negative", v.Data)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.name, err)
	}
	return nil
}

// takes returns the kinds of value that a key takes, and their description.
func (p place) takes() ([]unstable.Kind, string) {
	switch kind := p.typ.Kind(); {
	case p.typ == reflect.TypeFor[Size]():
		return []unstable.Kind{unstable.String, unstable.Integer}, `a size such as "512M"`
	case p.typ == reflect.TypeFor[Duration]():
		return []unstable.Kind{unstable.String}, `a duration such as "30s"`
	case kind == reflect.String:
		return []unstable.Kind{unstable.String}, "text in quotes"
	case kind == reflect.Bool || kind == reflect.Pointer:
		return []unstable.Kind{unstable.Bool}, "true or false"
	case kind == reflect.Float64:
		return []unstable.Kind{unstable.Float, unstable.Integer}, "a number"
	case kind == reflect.Slice:
		return []unstable.Kind{unstable.Array}, "a list in [brackets]"
	case kind == reflect.Struct || kind == reflect.Map:
		return []unstable.Kind{unstable.InlineTable}, "a table of keys"
	}
	return []unstable.Kind{unstable.Integer}, "a whole number"
}

func (p place) mismatch() error {
	_, what := p.takes()
	return fmt.Errorf("%s: want %s", p.name, what)
}

func checkText(typ reflect.Type, text []byte) error {
	if parser, ok := reflect.New(typ).Interface().(encoding.TextUnmarshaler); ok {
		return parser.UnmarshalText(text)
	}
	switch words := choices(typ); {
	case len(text) == 0:
		// An unset variable in a template must not quietly mean "no image" or "no microVM".
		return errors.New("is empty; leave it out for the default")
	case bytes.IndexByte(text, 0) >= 0:
		return errors.New("holds a NUL")
	case words != nil && !slices.Contains(words, string(text)):
		return fmt.Errorf("%.40q is not one of %s", text, strings.Join(words, ", "))
	}
	return nil
}

// choices lists the values of a type that has only a few.
func choices(typ reflect.Type) []string {
	switch typ {
	case reflect.TypeFor[sandbox.Layer]():
		return texts(spec.Layers()...)
	case reflect.TypeFor[oci.Pull]():
		return texts(oci.PullMissing, oci.PullAlways, oci.PullNever)
	case reflect.TypeFor[firecracker.Start]():
		return texts(firecracker.RestoreFile, firecracker.RestoreUFFD, firecracker.Boot)
	}
	return nil
}

func texts[T ~string](values ...T) (list []string) {
	for _, v := range values {
		list = append(list, string(v))
	}
	return list
}

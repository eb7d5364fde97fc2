package policy

import (
	"encoding/json"
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/pelletier/go-toml/v2"
)

var update = flag.Bool("update", false, "rewrite schema.json")

// comments returns the doc comments of policy.go, by "Type" and "Type.Field".
func comments(t *testing.T) map[string]string {
	file, err := parser.ParseFile(token.NewFileSet(), "policy.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	docs := map[string]string{}
	oneLine := func(c *ast.CommentGroup) string { return strings.Join(strings.Fields(c.Text()), " ") }
	for _, decl := range file.Decls {
		if d, ok := decl.(*ast.GenDecl); ok && d.Tok == token.TYPE {
			spec := d.Specs[0].(*ast.TypeSpec)
			docs[spec.Name.Name] = oneLine(d.Doc)
			for _, f := range spec.Type.(*ast.StructType).Fields.List {
				docs[spec.Name.Name+"."+f.Names[0].Name] = oneLine(f.Doc)
			}
		}
	}
	return docs
}

func schemaOf(typ reflect.Type, docs map[string]string) *jsonschema.Schema {
	s := &jsonschema.Schema{}
	switch kind := typ.Kind(); {
	case typ == reflect.TypeFor[Size]():
		s.Types, s.Minimum, s.Pattern = []string{"string", "integer"}, new(0.0), `^ *[0-9.]+ ?([kKmMgGtTpP]i?)?[bB]? *$`
	case typ == reflect.TypeFor[Duration]():
		s.Type, s.Pattern = "string", `^ *(0|([0-9.]+(ns|us|µs|ms|s|m|h))+) *$`
	case kind == reflect.String:
		s.Type, s.MinLength = "string", new(1)
		for _, word := range choices(typ) {
			s.Enum = append(s.Enum, word)
		}
	case kind == reflect.Bool || kind == reflect.Pointer:
		s.Type = "boolean"
	case kind == reflect.Float64:
		s.Type, s.Minimum = "number", new(0.0)
	case kind == reflect.Int:
		s.Type, s.Minimum = "integer", new(0.0)
	case kind == reflect.Uint16:
		s.Type, s.Minimum, s.Maximum = "integer", new(0.0), new(65535.0)
	case kind == reflect.Slice:
		s.Type, s.Items = "array", schemaOf(typ.Elem(), docs)
	case kind == reflect.Map:
		s.Type, s.AdditionalProperties = "object", schemaOf(typ.Elem(), docs)
	default:
		s.Type, s.Description, s.Properties = "object", docs[typ.Name()], map[string]*jsonschema.Schema{}
		s.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
		for f := range typ.Fields() {
			if key := f.Tag.Get("toml"); key != "" {
				s.Properties[key], s.PropertyOrder = schemaOf(f.Type, docs), append(s.PropertyOrder, key)
				if doc := docs[typ.Name()+"."+f.Name]; doc != "" {
					s.Properties[key].Description = doc
				}
			}
		}
	}
	return s
}

func TestSchemaIsCurrent(t *testing.T) {
	s := schemaOf(reflect.TypeFor[Policy](), comments(t))
	s.Schema, s.Title, s.Description = "http://json-schema.org/draft-07/schema#", "sandbox policy", ""
	s.Required, s.Properties["version"].Minimum, s.Properties["version"].Maximum = []string{"version"}, new(1.0), new(float64(Version))
	want, err := json.MarshalIndent(s, "", "  ")
	want = append(want, '\n')
	if err == nil && *update {
		err = os.WriteFile("schema.json", want, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if !*update && string(want) != string(Schema()) {
		t.Error("schema.json is stale: run go generate ./policy")
	}
}

// validate checks a file against the schema, as an editor would.
func validate(t *testing.T, file string) error {
	t.Helper()
	var s jsonschema.Schema
	if err := json.Unmarshal(Schema(), &s); err != nil {
		t.Fatal(err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	var document map[string]any
	if err := toml.Unmarshal([]byte(file), &document); err != nil {
		return err
	}
	return resolved.Validate(document)
}

func TestEveryKeyIsSampledAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	file := sample(t)
	if err := validate(t, file); err != nil {
		t.Error(err)
	}
	var walk func(p place, v reflect.Value)
	walk = func(p place, v reflect.Value) {
		switch {
		case v.IsZero():
			t.Errorf("the sample does not set %s", p.name)
		case v.Kind() == reflect.Struct:
			for i, key := range p.keys() {
				walk(key, v.Field(i))
			}
		case v.Kind() == reflect.Slice && v.Index(0).Kind() == reflect.Struct:
			walk(place{p.name, p.typ.Elem()}, v.Index(0))
		case !strings.Contains(string(manual), "`"+p.word()+"`"):
			t.Errorf("docs/policy.md lacks %s", p.name)
		}
	}
	walk(place{typ: reflect.TypeFor[Policy]()}, reflect.ValueOf(*mustParse(t, file)))
}

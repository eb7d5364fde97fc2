package surface

import (
	"flag"
	"fmt"
	"go/types"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add new lines to api.txt")

// Each line of api.txt is one thing that a program may rely on. Lines are only added.
func TestAPI(t *testing.T) {
	const file = root + "/api.txt"
	l := load(t)
	var now []string
	aliases := map[string]string{}
	for _, path := range l.public {
		pkg, err := l.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		now = append(now, features(pkg)...)
		addAliases(aliases, pkg)
	}
	for i, line := range now {
		now[i] = internalType.ReplaceAllStringFunc(line, func(name string) string {
			if aliases[name] == "" {
				t.Errorf("no public package has an alias of %s: %s", name, line)
			}
			return aliases[name]
		})
	}
	slices.Sort(now)
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	recorded := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range recorded {
		if !slices.Contains(now, line) {
			t.Errorf("incompatible change, since this no longer holds: %s", line)
		}
	}
	if *update && !t.Failed() {
		if err := os.WriteFile(file, []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range now {
		if !slices.Contains(recorded, line) {
			t.Errorf("new, so run `make api`: %s", line)
		}
	}
}

// internalType matches what spell writes for a type of an internal package.
var internalType = regexp.MustCompile(regexp.QuoteMeta(module) + `/internal/[\w/]+\.\w+`)

// addAliases records the public name of each type that pkg declares as an alias,
// so that api.txt can use the name that a program would write.
func addAliases(aliases map[string]string, pkg *types.Package) {
	for _, name := range pkg.Scope().Names() {
		if obj, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok && obj.Exported() && obj.IsAlias() {
			aliases[spell(types.Unalias(obj.Type()))] = pkg.Name() + "." + name
		}
	}
}

// qualifier names a public package as a program does, and an internal one by its path.
func qualifier(pkg *types.Package) string {
	if strings.HasPrefix(pkg.Path(), module+"/internal/") {
		return pkg.Path()
	}
	return pkg.Name()
}

func features(pkg *types.Package) (lines []string) {
	add := func(format string, args ...string) {
		line := pkg.Name() + ": " + format
		for _, arg := range args {
			line = strings.Replace(line, "%s", arg, 1)
		}
		lines = append(lines, line)
	}
	for _, name := range pkg.Scope().Names() {
		switch obj := pkg.Scope().Lookup(name); obj := obj.(type) {
		case *types.Const:
			if obj.Exported() {
				add("const %s %s = %s", name, spell(obj.Type()), obj.Val().ExactString())
			}
		case *types.TypeName:
			if !obj.Exported() {
				continue
			}
			if s, ok := obj.Type().Underlying().(*types.Struct); ok {
				add("type %s struct", name)
				for field := range s.Fields() {
					if field.Exported() {
						add("field %s.%s %s", name, field.Name(), spell(field.Type()))
					}
				}
			} else if under := obj.Type().Underlying(); isOpaque(under) {
				add("type %s func", name)
			} else {
				add("type %s %s", name, spell(under))
			}
			byValue := types.NewMethodSet(obj.Type())
			for m := range types.NewMethodSet(types.NewPointer(obj.Type())).Methods() {
				receiver := "*" + name
				if byValue.Lookup(pkg, m.Obj().Name()) != nil {
					receiver = name
				}
				if m.Obj().Exported() {
					add("method (%s) %s %s", receiver, m.Obj().Name(), spell(m.Type()))
				}
			}
		case *types.Func:
			if obj.Exported() {
				add("func %s %s", name, spell(obj.Type()))
			}
		case *types.Var:
			if obj.Exported() {
				add("var %s %s", name, spell(obj.Type()))
			}
		}
	}
	return lines
}

// isOpaque reports an option's type, whose parameter no user can name.
func isOpaque(t types.Type) bool {
	if sig, ok := t.(*types.Signature); ok && sig.Params().Len() == 1 {
		if pointer, ok := sig.Params().At(0).Type().(*types.Pointer); ok {
			named, ok := pointer.Elem().(*types.Named)
			return ok && (!named.Obj().Exported() || strings.Contains(named.Obj().Pkg().Path(), "/internal/"))
		}
	}
	return false
}

// spell leaves out parameter names, which may change.
func spell(t types.Type) string {
	sig, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, qualifier)
	}
	list := func(tuple *types.Tuple) (names []string) {
		for v := range tuple.Variables() {
			names = append(names, spell(v.Type()))
		}
		return names
	}
	params := list(sig.Params())
	if sig.Variadic() {
		params[len(params)-1] = "..." + strings.TrimPrefix(params[len(params)-1], "[]")
	}
	return strings.TrimSuffix(fmt.Sprintf("func(%s) (%s)", strings.Join(params, ", "), strings.Join(list(sig.Results()), ", ")), " ()")
}

package surface

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"testing"
)

// proseFields are the names of this module's string fields that hold prose.
var proseFields = []string{"Label", "How", "Cause", "Remedy", "Text"}

// textUse is an expression that compares, searches or rewrites a message.
type textUse struct {
	function string
	expr     ast.Expr
}

// textFlow follows the text of messages through one package. Text starts at a call
// of an error's Error method or at a prose field. It passes through concatenation,
// fmt.Sprint, variables, and the parameters of the package's own functions. It is
// not followed through return values or into other packages.
type textFlow struct {
	info    *types.Info
	holders map[types.Object]bool // the variables that text is ever assigned to
}

// findTextUses type-checks a package, and returns its uses of text.
func findTextUses(t *testing.T, fset *token.FileSet, imports types.Importer, path string, files []*ast.File) []textUse {
	t.Helper()
	f := textFlow{holders: map[types.Object]bool{}, info: &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
	}}
	pkg, err := (&types.Config{Importer: imports}).Check(path, fset, files, f.info)
	if err != nil {
		t.Fatal(err)
	}
	for known := -1; known < len(f.holders); {
		known = len(f.holders)
		for _, file := range files {
			for node := range ast.Preorder(file) {
				f.follow(pkg, node)
			}
		}
	}

	var uses []textUse
	for _, file := range files {
		for _, decl := range file.Decls {
			function := "init"
			if fn, ok := decl.(*ast.FuncDecl); ok {
				function = fn.Name.Name
			}
			for node := range ast.Preorder(decl) {
				if expr := f.use(node); expr != nil {
					uses = append(uses, textUse{function, expr})
				}
			}
		}
	}
	return uses
}

// follow notes the variables to which node passes text.
func (f textFlow) follow(pkg *types.Package, node ast.Node) {
	assign := func(to, from ast.Expr) {
		if name, ok := to.(*ast.Ident); ok && name.Name != "_" && f.isText(from) {
			f.holders[f.info.ObjectOf(name)] = true
		}
	}
	switch n := node.(type) {
	case *ast.AssignStmt:
		for i, value := range n.Rhs {
			assign(n.Lhs[i], value)
		}
	case *ast.ValueSpec:
		for i, value := range n.Values {
			assign(n.Names[i], value)
		}
	case *ast.CallExpr:
		fn := f.callee(n)
		if fn == nil || fn.Pkg() != pkg {
			return
		}
		params := fn.Signature().Params()
		for i, arg := range n.Args {
			if i < params.Len() && isString(params.At(i).Type()) && f.isText(arg) {
				f.holders[params.At(i)] = true
			}
		}
	}
}

func (f textFlow) isText(expr ast.Expr) bool {
	switch e := ast.Unparen(expr).(type) {
	case *ast.Ident:
		return f.holders[f.info.ObjectOf(e)]
	case *ast.SelectorExpr:
		field, ok := f.info.Uses[e.Sel].(*types.Var)
		return ok && field.IsField() && isString(field.Type()) && within(field.Pkg().Path(), module) && slices.Contains(proseFields, field.Name())
	case *ast.BinaryExpr:
		return e.Op == token.ADD && (f.isText(e.X) || f.isText(e.Y))
	case *ast.SliceExpr:
		return f.isText(e.X)
	case *ast.CallExpr:
		if f.info.Types[e.Fun].IsType() { // a conversion
			return f.isText(e.Args[0])
		}
		fn := f.callee(e)
		if fn == nil || !isString(f.info.TypeOf(e)) {
			return false
		}
		if fn.Pkg() != nil && fn.Pkg().Path() == "fmt" {
			return slices.ContainsFunc(e.Args, func(arg ast.Expr) bool { return f.isText(arg) || isError(f.info.TypeOf(arg)) })
		}
		return fn.Name() == "Error" && len(e.Args) == 0
	}
	return false
}

// use returns the expression in which node compares, searches or rewrites text, or nil.
func (f textFlow) use(node ast.Node) ast.Expr {
	switch n := node.(type) {
	case *ast.BinaryExpr:
		// Asking whether there is any text at all does not depend on its wording.
		compares := n.Op == token.EQL || n.Op == token.NEQ
		if compares && (f.isText(n.X) || f.isText(n.Y)) && !f.isConstant(n.X, "") && !f.isConstant(n.Y, "") {
			return n
		}
	case *ast.SwitchStmt:
		if f.isText(n.Tag) {
			return n.Tag
		}
	case *ast.IndexExpr:
		if f.isText(n.Index) {
			return n
		}
	case *ast.CallExpr:
		if f.inspectsStrings(n) && slices.ContainsFunc(n.Args, f.isText) {
			return n
		}
	}
	return nil
}

// inspectsStrings reports whether call looks into the strings that it is given.
// Copying a string, trimming its spaces or splitting it into lines does not count.
func (f textFlow) inspectsStrings(call *ast.CallExpr) bool {
	fn := f.callee(call)
	if fn == nil || fn.Pkg() == nil || !slices.Contains([]string{"strings", "bytes", "regexp", "slices"}, fn.Pkg().Path()) {
		return false
	}
	switch fn.Name() {
	case "WriteString", "Write", "NewReader", "Insert", "Lines", "TrimSpace":
		return false
	case "Split", "SplitSeq":
		return !f.isConstant(call.Args[1], "\n")
	}
	return true
}

// callee returns the function or method that call names, or nil.
func (f textFlow) callee(call *ast.CallExpr) *types.Func {
	name := ast.Unparen(call.Fun)
	if selector, ok := name.(*ast.SelectorExpr); ok {
		name = selector.Sel
	}
	ident, _ := name.(*ast.Ident)
	fn, _ := f.info.Uses[ident].(*types.Func)
	return fn
}

func (f textFlow) isConstant(expr ast.Expr, text string) bool {
	value := f.info.Types[expr].Value
	return value != nil && value.Kind() == constant.String && constant.StringVal(value) == text
}

func isString(t types.Type) bool {
	basic, ok := t.Underlying().(*types.Basic)
	return ok && basic.Info()&types.IsString != 0
}

func isError(t types.Type) bool {
	return types.Implements(t, types.Universe.Lookup("error").Type().Underlying().(*types.Interface))
}

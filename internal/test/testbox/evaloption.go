package testbox

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"reflect"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/namespaces"
)

// advisedNames holds what advice may name: functions, and a value of each type.
var advisedNames = map[string]reflect.Value{
	"sandbox.AllowCommits":     reflect.ValueOf(sandbox.AllowCommits),
	"sandbox.AllowEgress":      reflect.ValueOf(sandbox.AllowEgress),
	"sandbox.AllowSyscalls":    reflect.ValueOf(sandbox.AllowSyscalls),
	"sandbox.AllowWrites":      reflect.ValueOf(sandbox.AllowWrites),
	"sandbox.RaiseLimits":      reflect.ValueOf(sandbox.RaiseLimits),
	"sandbox.WithDockerCompat": reflect.ValueOf(sandbox.WithDockerCompat),
	"sandbox.WithHostNetwork":  reflect.ValueOf(sandbox.WithHostNetwork),
	"sandbox.WithHostScratch":  reflect.ValueOf(sandbox.WithHostScratch),
	"sandbox.WithReadOnly":     reflect.ValueOf(sandbox.WithReadOnly),
	"sandbox.WithDiskLimit":    reflect.ValueOf(sandbox.WithDiskLimit),
	"sandbox.WithNamespaces":   reflect.ValueOf(sandbox.WithNamespaces),
	"namespaces.TempSize":      reflect.ValueOf(namespaces.TempSize),
	"cgroup.Limits":            reflect.ValueOf(cgroup.Limits{}),
	"egress.Policy":            reflect.ValueOf(egress.Policy{}),
	"[]egress.Secret":          reflect.ValueOf([]egress.Secret{}),
	"[]string":                 reflect.ValueOf([]string{}),
	"[]int":                    reflect.ValueOf([]int{}),
}

// EvalOption evaluates the Go source of an option, without a Go toolchain. It
// understands calls, composite literals and constants.
func EvalOption(t *testing.T, source string) sandbox.Option {
	t.Helper()
	expr, err := parser.ParseExpr(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return evalExpr(t, expr).Interface().(sandbox.Option)
}

func evalExpr(t *testing.T, expr ast.Expr) reflect.Value {
	source := types.ExprString(expr)
	if named, ok := advisedNames[source]; ok {
		return named
	}
	switch e := expr.(type) {
	case *ast.CallExpr:
		var args []reflect.Value
		function := evalExpr(t, e.Fun)
		for i, arg := range e.Args {
			value := evalExpr(t, arg)
			if !function.Type().IsVariadic() {
				value = value.Convert(function.Type().In(i))
			}
			args = append(args, value)
		}
		return function.Call(args)[0]
	case *ast.CompositeLit:
		return evalComposite(t, e, evalExpr(t, e.Type).Type())
	}
	literal, err := types.Eval(token.NewFileSet(), nil, token.NoPos, source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	if literal.Value.Kind() == constant.String {
		return reflect.ValueOf(constant.StringVal(literal.Value))
	}
	n, _ := constant.Int64Val(literal.Value)
	return reflect.ValueOf(int(n))
}

func evalComposite(t *testing.T, literal *ast.CompositeLit, of reflect.Type) reflect.Value {
	v := reflect.New(of).Elem()
	for _, element := range literal.Elts {
		switch e := element.(type) {
		case *ast.KeyValueExpr:
			field := v.FieldByName(types.ExprString(e.Key))
			field.Set(evalExpr(t, e.Value).Convert(field.Type()))
		case *ast.CompositeLit: // its type is left out
			v.Set(reflect.Append(v, evalComposite(t, e, of.Elem())))
		default:
			v.Set(reflect.Append(v, evalExpr(t, e)))
		}
	}
	return v
}

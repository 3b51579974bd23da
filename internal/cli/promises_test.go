package cli

import (
	"cmp"
	"encoding"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/diagnose"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// TestNothingPromisedIsGone holds each release to what the ones before it offered to programs. -update only ever adds.
func TestNothingPromisedIsGone(t *testing.T) {
	const list = "testdata/promised.txt"
	offered := slices.Concat(commandLine(), jsonDocuments())
	written, err := os.ReadFile(list)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(written), func(r rune) bool { return r == '\n' })
	if *update {
		promised = union(promised, offered)
		require.NoError(t, os.WriteFile(list, []byte(strings.Join(promised, "\n")+"\n"), 0o644))
	}
	without := func(these, those []string) []string {
		return model.Where(these, func(line string) bool { return !slices.Contains(those, line) })
	}
	require.Empty(t, without(promised, slices.Concat(offered, goNames(t))), "programs rely on these")
	require.Empty(t, without(offered, promised), "to promise these for good, run: go test ./internal/cli -update")
}

func commandLine() (lines []string) {
	add := func(kind string, names ...string) {
		for _, name := range names {
			lines = append(lines, kind+" "+name)
		}
	}
	add("command", commandNames()...)
	add("step", steps.IDs()...)
	add("check", checks.IDs()...)
	for _, f := range flagSpecs {
		add("flag", f.name+" "+f.variable())
		add("alias of "+f.name, aliases[f.name]...)
		add("value of "+f.name, choices[f.name]...)
	}
	for _, event := range model.HookEvents {
		add("hook", string(event))
	}
	for _, event := range []notify.Event{notify.Started, notify.Phase, notify.Waiting, notify.Failed, notify.Done} {
		add("notice", string(event))
	}
	add("exit", fmt.Sprintf("failed=%d usage=%d blocked=%d held=%d waiting=%d interrupted=%d",
		fault.Failed, fault.Usage, fault.Blocked, fault.Locked, fault.Waiting, fault.Interrupted))
	return lines
}

func jsonDocuments() []string {
	return slices.Concat(
		jsonFields("plan", reflect.TypeFor[upgrade.Plan]()), jsonFields("status", reflect.TypeFor[upgrade.Status]()),
		jsonFields("check-plan", reflect.TypeFor[upgrade.Verdict]()), jsonFields("report", reflect.TypeFor[upgrade.Report]()),
		jsonFields("diagnose", reflect.TypeFor[model.Diagnosis]()), jsonFields("bundle", reflect.TypeFor[diagnose.Bundle]()),
		jsonFields("rehearse", reflect.TypeFor[rehearse.Result]()), jsonFields("notice", reflect.TypeFor[notify.Notice]()),
		jsonFields("list", reflect.TypeFor[upgrade.Listing]()), jsonFields("error", reflect.TypeFor[output.Failure]()))
}

func jsonFields(path string, shape reflect.Type) (lines []string) {
	switch {
	case shape.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{"json " + path + " string"}
	case shape.Kind() == reflect.Pointer:
		return jsonFields(path, shape.Elem())
	case shape.Kind() == reflect.Slice:
		return jsonFields(path+"[]", shape.Elem())
	case shape.Kind() != reflect.Struct:
		return []string{"json " + path + " " + shape.Kind().String()}
	}
	for _, field := range reflect.VisibleFields(shape) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && !field.Anonymous && name != "-" {
			lines = append(lines, jsonFields(path+"."+cmp.Or(name, field.Name), field.Type)...)
		}
	}
	return lines
}

// goNames lists what the packages outside internal/ export, with the types of functions and fields.
// goNames has those of the packages that the docs offer to other programs. No further one is promised.
func goNames(t *testing.T) (lines []string) {
	for _, pkg := range []string{"orchestrator", "state"} {
		files, err := filepath.Glob("../../" + pkg + "/*.go")
		require.NoError(t, err)
		for _, name := range model.Where(files, func(name string) bool { return !strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			ast.FileExports(file)
			for _, line := range declared(file) {
				lines = append(lines, "go "+pkg+"."+line)
			}
		}
	}
	return lines
}

func declared(file *ast.File) (lines []string) {
	owner := ""
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			name := node.Name.Name
			if node.Recv != nil {
				name = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*") + "." + name
			}
			if ast.IsExported(name) {
				lines = append(lines, name+" "+shapeOf(node.Type))
			}
		case *ast.ValueSpec:
			for _, name := range node.Names {
				lines = append(lines, name.Name)
			}
		case *ast.TypeSpec:
			owner, lines = node.Name.Name, append(lines, node.Name.Name)
			return true
		case *ast.Field:
			for _, name := range node.Names {
				lines = append(lines, owner+"."+name.Name+" "+shapeOf(node.Type))
			}
		case *ast.FuncType:
		default:
			return true
		}
		return false
	})
	return lines
}

// shapeOf leaves out the names of parameters, on which no caller depends.
func shapeOf(expression ast.Expr) string {
	ast.Inspect(expression, func(node ast.Node) bool {
		if field, ok := node.(*ast.Field); ok {
			for _, name := range field.Names {
				name.Name = "_"
			}
		}
		return true
	})
	return strings.ReplaceAll(types.ExprString(expression), "_ ", "")
}

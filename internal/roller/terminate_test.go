package roller

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// endsMachines has each call that can end one, whether ours, AWS's or kops's, and the only functions that may name it.
var endsMachines = map[string][]string{
	"Terminate":                           {"internal/roller/terminate.go terminate"},
	"TerminateInGroup":                    {"internal/roller/terminate.go terminate"},
	"TerminateInstances":                  {"internal/cloud/replace.go Terminate"},
	"TerminateInstanceInAutoScalingGroup": {"internal/cloud/replace.go TerminateInGroup"},
	// With --parallel 0, and never for a group with etcd.
	"Roll": {"internal/roller/replacer_kops.go runKops"},
	// A group's maximum size is never set below its desired capacity, and that is only ever raised.
	"UpdateAutoScalingGroup": {"internal/cloud/restore.go SetInstanceTypes", "internal/cloud/restore.go SetMaxSize", "internal/cloud/restore.go Grow"},

	"DeleteInstance": nil, "StopInstances": nil, "SetDesiredCapacity": nil, "SetInstanceHealth": nil, "StartInstanceRefresh": nil,
	"DeleteAutoScalingGroup": nil,
}

func TestOnlyOneFunctionEndsMachines(t *testing.T) {
	const root = "../.."
	found := map[string][]string{}
	for name := range endsMachines {
		found[name] = nil
	}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		relative := strings.TrimPrefix(filepath.ToSlash(path), root+"/")
		if err == nil && entry.IsDir() && (relative == "e2e" || relative == "internal/testing") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			place := relative
			if function, ok := declaration.(*ast.FuncDecl); ok {
				place += " " + function.Name.Name
			}
			for _, name := range methodsNamed(declaration, file) {
				if _, watched := found[name]; watched {
					found[name] = append(found[name], place)
				}
			}
		}
		return nil
	}))
	require.Equal(t, endsMachines, found)
}

// methodsNamed includes those that are only passed on, and leaves out a package's own types and constants.
func methodsNamed(declaration ast.Decl, file *ast.File) (names []string) {
	for node := range ast.Preorder(declaration) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		qualifier, _ := selector.X.(*ast.Ident)
		isPackage := func(spec *ast.ImportSpec) bool { return strings.HasSuffix(spec.Path.Value, "/"+qualifier.Name+`"`) }
		if qualifier == nil || !slices.ContainsFunc(file.Imports, isPackage) {
			names = append(names, selector.Sel.Name)
		}
	}
	return names
}

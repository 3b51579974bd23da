// Package tffile reads the kubernetes.tf that kops renders.
package tffile

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// Name is what kops calls the file.
const Name = "kubernetes.tf"

// Source reads the file in dir as it is.
func Source(dir string) ([]byte, error) {
	const maxBytes = 64 << 20
	return bounded.ReadFile(filepath.Join(dir, Name), maxBytes)
}

// ClusterName names the cluster that the file in dir is for, or is "" if kops did not write it. A syntax error further on,
// such as a merge conflict, does not matter: kops is about to write the file again.
func ClusterName(dir string) (string, error) {
	source, err := Source(dir)
	if err != nil {
		return "", err
	}
	blocks, _ := parse(source)
	for _, block := range blocks {
		if name := (Resource{attributes: block.Body.Attributes}).Text("cluster_name"); block.Type == "locals" && name != "" {
			return name, nil
		}
	}
	return "", nil
}

// Resource is one resource block.
type Resource struct {
	Type, Name string
	// Source is the block as it is written.
	Source     []byte
	attributes hclsyntax.Attributes
}

// Resources lists those of the file in dir.
func Resources(dir string) ([]Resource, error) {
	source, err := Source(dir)
	if err != nil {
		return nil, err
	}
	blocks, diagnostics := parse(source)
	if diagnostics.HasErrors() {
		// The detail is left out, since it can quote a value.
		where := fmt.Sprintf("%s:%d", filepath.Join(dir, Name), diagnostics[0].Subject.Start.Line)
		return nil, fault.New(fault.Usage, "%s has a syntax error (%s)", where, diagnostics[0].Summary).
			WithFix("Put back the file as kops rendered it.")
	}
	var resources []Resource
	for _, block := range blocks {
		if block.Type == "resource" && len(block.Labels) == 2 {
			resources = append(resources, Resource{Type: block.Labels[0], Name: block.Labels[1], Source: block.Range().SliceBytes(source), attributes: block.Body.Attributes})
		}
	}
	return resources, nil
}

// parse returns what it could read, even with errors.
func parse(source []byte) (hclsyntax.Blocks, hcl.Diagnostics) {
	file, diagnostics := hclsyntax.ParseConfig(source, Name, hcl.InitialPos)
	return file.Body.(*hclsyntax.Body).Blocks, diagnostics
}

// Text is the value of an attribute, or "" if that is not a string, or only terraform can work it out.
func (r Resource) Text(name string) string {
	if attribute := r.attributes[name]; attribute != nil {
		return evaluate(attribute.Expr)
	}
	return ""
}

// DataFile is the file, such as "data/name", that an attribute reads with file() or filebase64(). It is "" if there is none.
func (r Resource) DataFile(name string) string {
	attribute := r.attributes[name]
	if attribute == nil {
		return ""
	}
	call, isCall := attribute.Expr.(*hclsyntax.FunctionCallExpr)
	if !isCall || len(call.Args) != 1 {
		return ""
	}
	if file := path.Clean(evaluate(call.Args[0])); path.Dir(file) == "data" {
		return file
	}
	return ""
}

// DataFiles lists all that it reads, in order.
func (r Resource) DataFiles() (files []string) {
	for _, name := range slices.Sorted(maps.Keys(r.attributes)) {
		if file := r.DataFile(name); file != "" {
			files = append(files, file)
		}
	}
	return files
}

var inModule = &hcl.EvalContext{Variables: map[string]cty.Value{"path": cty.ObjectVal(map[string]cty.Value{"module": cty.StringVal(".")})}}

func evaluate(expression hcl.Expression) string {
	value, diagnostics := expression.Value(inModule)
	if diagnostics.HasErrors() || !value.IsKnown() || value.IsNull() || value.Type() != cty.String {
		return ""
	}
	return value.AsString()
}

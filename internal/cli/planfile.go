package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"slices"

	tfjson "github.com/hashicorp/terraform-json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// readPlan reads the output of `terraform show -json` from a file, or from stdin if the name is "-".
func readPlan(name string, stdin io.Reader) (*tfjson.Plan, error) {
	const (
		maxPlanBytes = 512 << 20
		howToMake    = "Make it with `terraform plan -out=plan && terraform show -json plan > plan.json`."
	)
	raw, err := readText(name, stdin, maxPlanBytes)
	if err != nil {
		return nil, fault.New(fault.Usage, "the plan cannot be read: %w", err).WithFix(howToMake)
	}
	if bytes.HasPrefix(raw, []byte("PK")) {
		return nil, fault.New(fault.Usage, "%s is a saved plan, not its JSON form", name).WithFix(howToMake)
	}
	// The decoder's own message is left out, since it can quote a value.
	var plan tfjson.Plan
	if json.Unmarshal(raw, &plan) != nil || plan.PlannedValues == nil {
		return nil, fault.New(fault.Usage, "%s is not a whole terraform plan in JSON", name).WithFix(howToMake)
	}
	if i := slices.Index(plan.ResourceChanges, nil); i >= 0 {
		return nil, fault.New(fault.Usage, "%s is not a plan as terraform writes it: entry %d of resource_changes is null", name, i+1).WithFix(howToMake)
	}
	return &plan, nil
}

// readText reads a file, or stdin if the name is "-".
func readText(name string, stdin io.Reader, maxBytes int64) ([]byte, error) {
	if name == "-" {
		return decodeText(stdin, maxBytes)
	}
	return readTextFile(name, maxBytes)
}

func readTextFile(name string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return decodeText(file, maxBytes)
}

// decodeText returns UTF-8. PowerShell redirects as UTF-16, with a byte-order mark.
func decodeText(source io.Reader, maxBytes int64) ([]byte, error) {
	return bounded.Read(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), maxBytes)
}

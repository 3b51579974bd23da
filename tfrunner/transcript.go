package tfrunner

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
)

// transcript reads terraform's JSON messages. It keeps addresses and diagnostics, and drops all that holds a value.
type transcript struct {
	child.LineWriter
	log    *zap.Logger
	hide   func(string) string
	errors []string
}

func newTranscript(config Config) *transcript {
	t := &transcript{log: config.Log, hide: hideInputs(config.BackendConfig)}
	t.OnLine = t.read
	return t
}

// hideInputs covers the values that the user gave terraform, which a diagnostic may quote.
func hideInputs(backendConfig []string) func(string) string {
	const minLength = 6
	var values []string
	for _, setting := range os.Environ() {
		if name, value, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "TF_VAR_") {
			values = append(values, value)
		}
	}
	for _, setting := range backendConfig {
		_, value, _ := strings.Cut(setting, "=")
		values = append(values, value)
	}
	return redact.New(minLength, values...)
}

func (t *transcript) read(line string) {
	var message struct {
		Type string `json:"type"`
		Hook struct {
			Resource struct {
				Address string `json:"addr"`
			} `json:"resource"`
		} `json:"hook"`
		Diagnostic struct {
			Severity string `json:"severity"`
			Summary  string `json:"summary"`
			Detail   string `json:"detail"`
			Address  string `json:"address"`
		} `json:"diagnostic"`
	}
	if json.Unmarshal([]byte(line), &message) != nil {
		return
	}
	const maxErrors = 20
	switch diagnostic := message.Diagnostic; {
	case strings.HasPrefix(message.Type, "apply_"):
		t.log.Debug("terraform: " + message.Type + " " + message.Hook.Resource.Address)
	case diagnostic.Severity == "error" && len(t.errors) < maxErrors:
		parts := slices.DeleteFunc([]string{diagnostic.Address, diagnostic.Summary, diagnostic.Detail}, func(s string) bool { return s == "" })
		t.errors = append(t.errors, strings.Join(parts, ": "))
	}
}

// failure explains a failed command from its diagnostics or, without any, from its standard error.
func (t *transcript) failure(command, stderr string) error {
	reports := t.errors
	if len(reports) == 0 {
		reports = []string{stderr}
	}
	for i, report := range reports {
		if lock := parseLockError(report); lock != nil {
			return lock
		}
		if strings.Contains(report, "Custom parallelism values are currently not supported") {
			return fault.New(fault.Blocked, "this workspace runs terraform remotely, where every plan, a preview too, is a run that anyone could apply").
				WithFix("Use --terraform-apply external, and let the workspace apply what is committed.")
		}
		reports[i] = strings.Join(strings.Fields(t.hide(report)), " ")
	}
	text := model.Brief(reports)
	doing := "terraform " + command + " failed"
	// A denial keeps all of terraform's text, which has AWS's words and the resource's address.
	if fault.IfDenied(doing, text) == nil {
		if err := fault.IfRetryable(doing, text); err != nil {
			return err
		}
	}
	return fmt.Errorf("%s: %.2000s", doing, fault.ReadableDenial(text))
}

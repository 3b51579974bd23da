package report

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

func planWith(text string) upgrade.Plan {
	return upgrade.Plan{
		Cluster: "prod", Notices: []string{text}, PointOfNoReturn: "When a node boots.", WayBack: "Abort.", SpecFiles: []string{text},
		Checks: checks.Report{
			{ID: "bare-pods", Result: checks.Warn, Message: "x", Fix: text, Objects: []string{"y" + text}},
			{ID: "render", Result: checks.Fail, Blocks: true, Message: text},
			{ID: "node-os", Result: checks.Unknown, SameCauseAs: "render"},
			{ID: "mode", Result: checks.Pass},
		},
		Changes:  model.Changes{{Address: text, Kind: model.Unrelated, Reason: text}},
		Settings: []inspect.SettingChange{{Name: text, Cause: inspect.ByEdit, From: text, To: text, Groups: []string{text}}},
		Groups:   []upgrade.GroupPlan{{Name: text}},
		Addons:   []upgrade.AddonPlan{{Name: text}},
	}
}

func TestAPlanLeadsWithItsVerdict(t *testing.T) {
	for _, page := range []string{PlanMarkdown(planWith("harmless")), output.PlanText(planWith("harmless"), false)} {
		require.Regexp(t, `(?s)^(# Plan[^\n]*\n\n)?BLOCKED by 1 check\..*FAIL.*1 other check could not run.*warn.*1 check passed.*need --allow-change.*because of an edit`, page)
		require.Regexp(t, `(?s)Point of no return:.*When a node boots.*Way back:.*Abort`, page)
		require.NotRegexp(t, `node-os|\bmode\s*\|`, page)
	}
	require.Contains(t, output.PlanText(planWith("harmless"), true), "pass  mode")
}

func TestTextStaysTextInAPlan(t *testing.T) {
	render := func(text string) []string {
		var page bytes.Buffer
		require.NoError(t, goldmark.New(goldmark.WithExtensions(extension.GFM)).Convert([]byte(PlanMarkdown(planWith(text))), &page))
		elements, _ := outline(t, page.String())
		return elements
	}
	for _, text := range []string{"a | b", "<img src=x>", "[a](b)", "a\n# b", "https://example.com", "**a**", "``` a"} {
		require.Equal(t, render("harmless"), render(text), text)
	}
}

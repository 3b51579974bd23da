package report

import (
	_ "embed"
	"html/template"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

//go:embed page.html
var pageSource string

// HTML is the report as one page that loads nothing and runs nothing.
func HTML(r upgrade.Report) (string, error) {
	page, err := template.New("page").Parse(pageSource)
	if err != nil {
		return "", err
	}
	var html strings.Builder
	err = page.Execute(&html, struct {
		document
		Timeline timeline
	}{newDocument(r), newTimeline(r)})
	return html.String(), err
}

package report

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
)

func rehearsalWith(text string, workloads int) rehearse.Result {
	result := rehearse.Result{
		Cluster: text, Problems: []rehearse.Problem{{Message: text, Reason: text, Fix: text}}, NotRehearsed: []string{text},
		Waves: []rehearse.Wave{{Groups: []string{text}, Nodes: []string{"a", "b"}}},
	}
	for i := range workloads {
		result.Workloads = append(result.Workloads, rehearse.Workload{Kind: "Deployment", Namespace: text, Name: fmt.Sprint("app-", i), Ready: 3, FewestReady: i % 3})
	}
	return result
}

func TestARehearsalKeepsTheClustersTextAsText(t *testing.T) {
	result := rehearsalWith("a\x1b[2J\n# b | [c](https://example.com) <img src=x>", 1)

	var page bytes.Buffer
	require.NoError(t, goldmark.New(goldmark.WithExtensions(extension.GFM)).Convert([]byte(RehearsalMarkdown(result)), &page))

	require.NotRegexp(t, "\x1b|<a |<img|raw HTML", page.String())
	require.Equal(t, 1, strings.Count(page.String(), "<h1>"))
	require.Equal(t, 8, strings.Count(page.String(), "&lt;img"), "it is shown wherever it stands")
	require.NotRegexp(t, "\x1b|\n#", output.RehearsalText(result, false))
}

func TestALongRehearsalIsShortened(t *testing.T) {
	result := rehearsalWith("shop", 60)
	require.Contains(t, RehearsalMarkdown(result), "And 10 more")
	require.NotContains(t, RehearsalMarkdown(result), "app-50")

	text := output.RehearsalText(result, false)
	require.True(t, strings.HasPrefix(text, "FAILED, with 1 problem.\n"))
	require.Contains(t, text, "Deployment shop/app-0   0 of 3: it is down for a while\n")
	require.Contains(t, text, "and 48 more; --verbose lists them all")
	require.Contains(t, output.RehearsalText(result, true), "app-59")
}

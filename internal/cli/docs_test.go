package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	codeBlock    = regexp.MustCompile("(?s)```(sh|console|yaml)\n(.*?)```")
	shownCommand = regexp.MustCompile(`(?m)(?:^|^\$ |\| )` + program + ` ([^#>|\n]+)`)
	quoted       = regexp.MustCompile(`'[^']*'|"[^"]*"`)
	link         = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)`)
)

// manual returns each page's text by its path.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"../../*.md", "../../docs/*.md", "../../docs/*/*.md"} {
		names, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, names)
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			pages[name] = string(text)
		}
	}
	return pages
}

// The lab follows each guide to its end. This is the quick part of that, for every page.
func TestManualShowsOnlyRealCommandsAndFlags(t *testing.T) {
	for name, page := range manual(t) {
		commands := 0
		for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
			if block[1] == "yaml" && !strings.Contains(block[2], "apiVersion:") {
				_, err := readConfig(configFile(t, block[2]))
				require.NoError(t, err, name)
			}
			for _, shown := range shownCommand.FindAllStringSubmatch(block[2], -1) {
				commands++
				args := sortArguments(strings.Fields(quoted.ReplaceAllString(shown[1], "VALUE")))
				command := append(args.words, cmdUpgrade)[0]
				require.True(t, command == cmdUpgrade || slices.Contains(commandNames(), command), "%s: %s", name, shown[0])
				require.NotContains(t, args.typed, "", "%s has an unknown flag: %s", name, shown[0])
				require.Empty(t, args.unusedWarnings(command), "%s: %s", name, shown[0])
			}
		}
		if strings.Contains(name, "/guides/") && !strings.Contains(page, "$ ./throwaway.sh") {
			require.NotZero(t, commands, name)
		}
	}
}

func TestManualHasNoBrokenLink(t *testing.T) {
	pages := manual(t)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for name, page := range pages {
		for _, to := range link.FindAllStringSubmatch(page, -1) {
			target := name
			if to[1] != "" {
				target = filepath.Join(filepath.Dir(name), to[1])
			}
			_, err := os.Stat(target)
			require.NoError(t, err, name)
			anchors := []string{""}
			for _, title := range heading.FindAllStringSubmatch(pages[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			require.Contains(t, anchors, to[2], "%s links to %s", name, to[0])
		}
	}
}

func TestManualForUsersIsShort(t *testing.T) {
	words := 0
	for name, page := range manual(t) {
		if !strings.Contains(name, "/development/") && !strings.HasSuffix(name, "CONTRIBUTING.md") {
			words += len(strings.Fields(page))
		}
	}
	require.LessOrEqual(t, words, 20_000)
}

package controlplane

import (
	"regexp"
	"strconv"
	"strings"
)

const maxComplaint = 1000

var (
	logHeader = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ [^\]]+\] `)
	fatalLine = regexp.MustCompile(`^([Ee]rror:|panic:|F\d{4} )|"command failed"|"level":"fatal"`)
	errorLine = regexp.MustCompile(`^E\d{4} |"err":`)
	// A log in JSON has the same field.
	errorField = regexp.MustCompile(`(?:\berr=|"err(?:or)?":)("(?:[^"\\]|\\.)*")`)
)

// complaint picks, from all that a program writes, the line that says why it stops.
type complaint struct {
	text string
	rank int
	// isOpen is set while the lines of one error follow each other.
	isOpen bool
}

func (c *complaint) read(line string) {
	if c.isOpen && strings.HasPrefix(line, "\t") && len(c.text) < maxComplaint {
		c.text += " " + strings.TrimSpace(line)
		return
	}
	rank := 0
	if fatalLine.MatchString(line) {
		rank = 2
	} else if errorLine.MatchString(line) {
		rank = 1
	}
	c.isOpen = false
	if rank < c.rank || strings.TrimSpace(line) == "" {
		return
	}
	c.text, c.rank = logHeader.ReplaceAllString(line, ""), rank
	if match := errorField.FindStringSubmatch(line); match != nil {
		if unquoted, err := strconv.Unquote(match[1]); err == nil {
			c.text = unquoted
		}
	} else if strings.HasSuffix(line, "err=<") {
		c.text, c.isOpen = "", true
	}
}

func (c *complaint) String() string {
	text := strings.TrimSpace(strings.TrimPrefix(c.text, "Error: "))
	if len(text) > maxComplaint {
		return strings.ToValidUTF8(text[:maxComplaint], "") + "…"
	}
	return text
}

package cli

import (
	"errors"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// yamlSource is the text of a YAML file. A parsed node does not show all that YAML has made of it.
type yamlSource struct {
	text       []rune
	lineStarts []int
}

func newYAMLSource(text []byte) yamlSource {
	source := yamlSource{text: []rune(strings.ReplaceAll(string(text), "\r\n", "\n")), lineStarts: []int{0}}
	for i, c := range source.text {
		if strings.ContainsRune("\r\n\u0085\u2028\u2029", c) {
			source.lineStarts = append(source.lineStarts, i+1)
		}
	}
	return source
}

var yamlAnchor = regexp.MustCompile(`^&[\w-]+(?:\s|#.*)*`)

// from returns the start of what was written for a node, without its anchor.
func (s yamlSource) from(node *yaml.Node) string {
	const roomForAnchor = 1024
	if node.Line > len(s.lineStarts) {
		return ""
	}
	rest := s.text[min(s.lineStarts[node.Line-1]+node.Column-1, len(s.text)):]
	return yamlAnchor.ReplaceAllString(string(rest[:min(roomForAnchor+len(node.Value), len(rest))]), "")
}

// checkIsAsWritten refuses a value of which YAML would silently drop or change a part.
func (s yamlSource) checkIsAsWritten(node *yaml.Node) error {
	written := s.from(node)
	// The parser keeps no trace of a lone "!".
	if strings.HasPrefix(written, "!") {
		return errors.New(`YAML takes "!" for a tag, and drops it`)
	}
	if strings.ContainsFunc(node.Value, func(c rune) bool { return unicode.IsControl(c) && !unicode.IsSpace(c) }) {
		return errors.New(`it has a control character, as YAML makes of a backslash in double quotes`)
	}
	if !isUnquoted(node) {
		return nil
	}
	if isWrapped := !strings.HasPrefix(written, node.Value); isWrapped && strings.Contains(node.Value, " - ") {
		return errors.New(`YAML joins its lines into one value, even one that begins with "-"`)
	}
	for _, quote := range []string{`'`, `"`} {
		if strings.Count(node.Value, quote)%2 == 1 && strings.Contains(node.LineComment, quote) {
			return errors.New(`YAML takes " #" for a comment, even between a command's quotes`)
		}
	}
	return nil
}

// isShellTest reports whether a list is written as `[ -e file ]` is.
func (s yamlSource) isShellTest(node *yaml.Node) bool {
	return len(node.Content) == 1 && isUnquoted(node.Content[0]) && strings.HasPrefix(s.from(node), "[ ")
}

func isUnquoted(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// expandedSize is about what a document would take with each alias written out. It stops counting once that is over limit.
func expandedSize(document *yaml.Node, limit int) (size int) {
	const perNode = 16
	for left := []*yaml.Node{document}; len(left) > 0 && size <= limit; left = left[1:] {
		node := resolveAlias(left[0])
		size += len(node.Value) + perNode*len(node.Content)
		left = append(left, node.Content...)
	}
	return size
}

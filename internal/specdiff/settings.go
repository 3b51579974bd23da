package specdiff

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
)

// Settings are the leaves of a YAML document, by path. An item of a list is known by its name, if it has one.
type Settings map[string]Setting

// Setting is one value, or a list of them.
type Setting struct {
	Values []string
	IsList bool
	// Secret is set if the values may not be shown.
	Secret bool
}

// Hidden stands in for a value that may be secret.
const Hidden = "(hidden)"

func (s Setting) String() string {
	if s.Secret && len(s.Values) > 0 {
		return Hidden
	}
	return strings.Join(s.Values, ", ")
}

// Equal reports whether both have the same values, in the same order.
func (s Setting) Equal(other Setting) bool { return slices.Equal(s.Values, other.Values) }

// Without leaves out the values that another setting has.
func (s Setting) Without(other Setting) Setting {
	s.Values = slices.DeleteFunc(slices.Clone(s.Values), func(value string) bool { return slices.Contains(other.Values, value) })
	return s
}

// Read reads one document.
func Read(document []byte) (Settings, error) {
	var tree any
	if err := yaml.Unmarshal(document, &tree, func(d *json.Decoder) *json.Decoder { d.UseNumber(); return d }); err != nil {
		return nil, err
	}
	settings := Settings{}
	settings.collect("", tree)
	return settings, nil
}

func (s Settings) add(path, value string, inList bool) {
	setting := s[path]
	setting.Values, setting.IsList = append(setting.Values, value), inList
	setting.Secret = setting.Secret || redact.IsSecretSetting(path, value)
	s[path] = setting
}

func (s Settings) collect(path string, tree any) {
	switch node := tree.(type) {
	case nil:
	case map[string]any:
		// An empty object can be a choice in itself, as in `networking: {calico: {}}`.
		if len(node) == 0 {
			s.add(path, "{}", false)
		}
		for key, child := range node {
			s.collect(strings.TrimPrefix(path+"."+key, "."), child)
		}
	case []any:
		s.collectList(path, node)
	default:
		const pemStart = "-----BEGIN "
		text := fmt.Sprint(node)
		if !strings.HasPrefix(text, pemStart) {
			s.add(path, text, false)
			return
		}
		// A bundle of certificates or keys is a list, to which one can be added.
		for block := range strings.SplitSeq(text[len(pemStart):], pemStart) {
			s.add(path, block, true)
		}
	}
}

func (s Settings) collectList(path string, items []any) {
	taken := map[string]bool{}
	for i, item := range items {
		label := strconv.Itoa(i)
		switch item := item.(type) {
		case nil:
			continue
		case []any:
		case map[string]any:
			if name, named := item["name"].(string); named && !taken[name] {
				label = name
			}
		default:
			s.add(path, fmt.Sprint(item), true)
			continue
		}
		taken[label] = true
		s.collect(path+"["+label+"]", item)
	}
}

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"go.yaml.in/yaml/v3"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

const maxConfigBytes, maxConfigItems = 1 << 20, 10_000

// outerVariables are those of kops and terraform that stand for a flag. They too beat the file.
var outerVariables = map[string]string{"name": "KOPS_CLUSTER_NAME", "state": "KOPS_STATE_STORE", "terraform-workspace": "TF_WORKSPACE"}

// config is what the --config file did to the flags.
type config struct {
	// places has FILE:LINE for each flag whose value came from the file.
	places map[string]string
	// keys has all that are in the file, whether or not something beat it.
	keys     map[string]bool
	warnings []string
}

// setting is one key of the file.
type setting struct {
	flag   flagSpec
	values []string
	place  string
}

// applyConfig gives each flag that has no value yet the one in the file.
func applyConfig(flags *cli.Context) (config, error) {
	applied := config{places: map[string]string{}, keys: map[string]bool{}}
	path := strings.TrimSpace(flags.String("config"))
	if path == "" {
		return applied, nil
	}
	settings, err := readConfig(path)
	if err != nil {
		return applied, err
	}
	for _, s := range settings {
		name := s.flag.name
		applied.keys[name] = true
		if flags.IsSet(name) || name == "kubeconfig" && flags.Command.Name != cmdDiagnose {
			continue
		}
		if outer := strings.TrimSpace(os.Getenv(outerVariables[name])); outer != "" {
			if s.values[0] != "" && strings.TrimRight(outer, "/") != strings.TrimRight(s.values[0], "/") {
				applied.warnings = append(applied.warnings, fmt.Sprintf("%s is %s, which beats %s: %s in %s.", outerVariables[name], outer, name, s.values[0], s.place))
			}
			continue
		}
		for _, value := range s.values {
			if err := flags.Set(name, fromFolder(filepath.Dir(path), s.flag, value)); err != nil {
				return applied, fault.New(fault.Usage, "%s: %s: %w", s.place, name, err)
			}
		}
		applied.places[name] = s.place
	}
	return applied, nil
}

// fromFolder takes a path as seen from the file's folder, so that a committed file works from any directory.
func fromFolder(folder string, flag flagSpec, value string) string {
	if !flag.kind.isPath(value) || strings.TrimSpace(value) == "" || value == "-" || filepath.IsAbs(value) {
		return value
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(value, "~/") {
		return filepath.Join(home, value[2:])
	}
	// It is made absolute because "./kops" would otherwise be cleaned to a name that is looked up on PATH.
	absolute, _ := filepath.Abs(filepath.Join(folder, value))
	return absolute
}

func readConfig(path string) ([]setting, error) {
	text, err := readTextFile(path, maxConfigBytes)
	if err != nil {
		return nil, fault.New(fault.Usage, "--config: %w", err).WithFix("Name a YAML file of settings, from the current directory.")
	}
	root, err := parseConfig(path, text)
	if err != nil {
		return nil, err
	}
	// A file that a failed export left empty would silently drop the team's hooks and soak.
	if root == nil {
		return nil, fault.New(fault.Usage, "%s has no settings", path).WithFix("Restore it, or leave --config out.")
	}
	if root.Kind != yaml.MappingNode {
		return nil, fault.New(fault.Usage, "%s:%d: this is not a list of settings", path, root.Line).WithFix("Write one flag a line, as in `drain-timeout: 30m`.")
	}
	var settings []setting
	source := newYAMLSource(text)
	for pair := range slices.Chunk(root.Content, 2) {
		key, place := resolveAlias(pair[0]).Value, fmt.Sprintf("%s:%d", path, pair[0].Line)
		i := slices.IndexFunc(flagSpecs, func(f flagSpec) bool { return f.name == key })
		switch {
		case key == "config":
			return nil, fault.New(fault.Usage, "%s: one file cannot name another", place).WithFix("Put all the settings in one file.")
		case i < 0:
			return nil, fault.New(fault.Usage, "%s: there is no setting %.60q", place, key).
				WithFix("%sThe keys are the flags of `%s --help`, without their dashes.", didYouMean("", key, flagNames()), program)
		case slices.ContainsFunc(settings, func(s setting) bool { return s.flag.name == key }):
			return nil, fault.New(fault.Usage, "%s: %s is set twice", place, key).WithFix("Keep one; a flag that can be repeated takes a list.")
		}
		values, err := valuesOf(flagSpecs[i], resolveAlias(pair[1]), source)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place, err)
		}
		settings = append(settings, setting{flag: flagSpecs[i], values: values, place: place})
	}
	return settings, nil
}

// parseConfig keeps each value as it was written, since YAML would make the number 1.3 of the version 1.30.
func parseConfig(path string, text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fault.New(fault.Usage, "%s: %w", path, err).WithFix("Write it as YAML in UTF-8, indented with spaces; put a command, or a value that has a colon, in single quotes.")
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			return nil, fault.New(fault.Usage, "%s:%d: a second YAML document begins", path, document.Line).WithFix("Put all the settings in one.")
		default:
			root = document.Content[0]
		}
	}
}

const howToQuote = "Put the whole value in single quotes, as in `gate: '! grep -q firing alerts'`, or on the lines after a `|`."

// valuesOf gives a key that has no value an empty one, so that it is judged as an empty flag is.
func valuesOf(flag flagSpec, node *yaml.Node, source yamlSource) (values []string, err error) {
	if err := source.checkIsAsWritten(node); err != nil {
		return nil, fault.New(fault.Usage, "%s: %w", flag.name, err).WithFix(howToQuote)
	}
	if node.Kind != yaml.SequenceNode || !flag.kind.repeats {
		value, err := valueOf(flag, node)
		return []string{value}, err
	}
	if len(node.Content) == 0 {
		return []string{""}, nil
	}
	if len(node.Content) > maxConfigItems || expandedSize(node, maxConfigBytes) > maxConfigBytes {
		return nil, fault.New(fault.Usage, "%s has more than %d values, or more than 1 MiB of them", flag.name, maxConfigItems).WithFix("Shorten the list.")
	}
	for _, item := range node.Content {
		item = resolveAlias(item)
		if err := source.checkIsAsWritten(item); err != nil {
			return nil, fault.New(fault.Usage, "%s: %w", flag.name, err).WithFix(howToQuote)
		}
		value, err := valueOf(flag, item)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	if flag.name == "gate" && source.isShellTest(node) {
		return nil, fault.New(fault.Usage, `gate: YAML takes "[ ... ]" for a list, and drops the brackets`).WithFix(howToQuote)
	}
	return values, nil
}

func valueOf(flag flagSpec, node *yaml.Node) (string, error) {
	switch {
	case node.Kind != yaml.ScalarNode && flag.kind.repeats:
		return "", fault.New(fault.Usage, "%s takes a list of texts", flag.name).WithFix("Write each on a line of its own, as `- \"%s\"`.", flag.placeholder())
	case node.Kind != yaml.ScalarNode:
		return "", fault.New(fault.Usage, "%s takes one value", flag.name).WithFix("Write it as `%s: VALUE`.", flag.name)
	case flag.kind == toggle:
		var on *bool
		if yaml.Unmarshal([]byte(node.Value), &on) != nil || on == nil {
			return "", fault.New(fault.Usage, "%s cannot be %.40q", flag.name, node.Value).WithFix("Write true or false.")
		}
		return fmt.Sprint(*on), nil
	case isNull(node):
		return "", nil
	}
	return node.Value, nil
}

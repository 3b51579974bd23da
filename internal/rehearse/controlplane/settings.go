package controlplane

import (
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/flagbuilder"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// setting is one field of a spec, as a program gets it: a flag, or an entry in its configuration file.
type setting struct {
	// field is its name in the program's section of the spec.
	field string
	flag  string
	// values has one for each time that the flag is given.
	values []string
	// entry is a path in the configuration file, and content what goes there, as JSON has it.
	entry   []string
	content any
}

func (s setting) args() (args []string) {
	for _, value := range s.values {
		args = append(args, "--"+s.flag+"="+value)
	}
	return args
}

func argsOf(settings []setting) (args []string) {
	for _, s := range settings {
		args = append(args, s.args()...)
	}
	return args
}

func hasFlag(settings []setting, flag string) bool {
	return slices.ContainsFunc(settings, func(s setting) bool { return s.flag == flag })
}

func withoutFlags(settings []setting, flags ...string) []setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s setting) bool { return slices.Contains(flags, s.flag) })
}

// flagSettings has kops's own code make the flags of a section. Written is that section's type as users write it.
func flagSettings[Written, Section any](section *Section) (settings []setting, err error) {
	args, err := flagbuilder.BuildFlagsList(section)
	fields := fieldsByFlag(reflect.TypeFor[Written](), "")
	for _, arg := range args {
		flag, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		if !hasFlag(settings, flag) {
			settings = append(settings, setting{field: fields[flag], flag: flag})
		}
		// The flags come sorted.
		last := &settings[len(settings)-1]
		last.values = append(last.values, value)
	}
	return settings, err
}

func fieldsByFlag(section reflect.Type, prefix string) map[string]string {
	fields := map[string]string{}
	for _, field := range reflect.VisibleFields(section) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		flag, _, _ := strings.Cut(field.Tag.Get("flag"), ",")
		if flag != "" {
			fields[flag] = prefix + name
		} else if field.Type.Kind() == reflect.Pointer && field.Type.Elem().Kind() == reflect.Struct {
			maps.Copy(fields, fieldsByFlag(field.Type.Elem(), prefix+name+"."))
		}
	}
	return fields
}

// Config is what one group's instances will boot with.
type Config struct {
	Group  model.Group
	Nodeup *nodeup.Config
	// Written are the sections of the spec as the user wrote them.
	Written []inspect.Component
}

// fileAsset returns what nodeup would write at a path, if the spec has it.
func (c Config) fileAsset(name string) (content string, found bool) {
	i := slices.IndexFunc(c.Nodeup.FileAssets, func(asset kops.FileAssetSpec) bool {
		return inspect.FileAssetPath(asset.Name, asset.Path) == name
	})
	if i < 0 {
		return "", false
	}
	asset := c.Nodeup.FileAssets[i]
	if !asset.IsBase64 {
		return asset.Content, true
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(asset.Content), "="))
	return string(decoded), err == nil
}

var sections = map[string]string{
	model.KubeAPIServer: "spec.kubeAPIServer", model.KubeControllerManager: "spec.kubeControllerManager",
	model.KubeScheduler: "spec.kubeScheduler", inspect.Kubelet: "spec.kubelet",
}

// madeFrom has the other fields that kops makes a field from.
var madeFrom = map[string][]string{"enableAdmissionPlugins": {"admissionControl", "appendAdmissionPlugins"}}

// source says where a setting comes from. A group's own section goes before the cluster's.
func (c Config) source(program string, s setting) (source Source) {
	if strings.HasPrefix(s.field, schedulerKind) {
		return Source{Field: s.field, Written: true}
	}
	source.Field = strings.TrimSuffix(sections[program]+"."+s.field, ".")
	top, _, _ := strings.Cut(s.field, ".")
	for _, written := range c.Written {
		applies := written.Group == c.Group.Name || written.Group == "" && (written.Section != "spec.controlPlaneKubelet" || c.Group.Role.ServesAPI())
		if written.Program != program || !applies || source.Group != "" {
			continue
		}
		for _, field := range append([]string{top}, madeFrom[top]...) {
			if slices.Contains(written.Fields, field) {
				source = Source{Field: fmt.Sprintf("%s.%s%s", written.Section, field, strings.TrimPrefix(s.field, top)), Group: written.Group, Written: true}
			}
		}
	}
	return source
}

// Source is the place of a setting in the spec.
type Source struct {
	// Field is spelled as `kops edit --set` takes it. It is only a section if no single field is to blame.
	Field string
	// Group is set if it is in that instance group's spec.
	Group string
	// Written is false for a value that kops has filled in.
	Written bool
}

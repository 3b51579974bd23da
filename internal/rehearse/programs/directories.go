package programs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Directories are those that the user has named. Their programs are told apart by the version that each reports.
type Directories struct {
	found []Program
	// unusable says, by name, why a file that is there cannot be used.
	unusable map[string][]string
}

// InDirectories asks every program in them for its version.
func InDirectories(ctx context.Context, dirs []string) (*Directories, error) {
	d := &Directories{unusable: map[string][]string{}}
	for _, dir := range dirs {
		absolute, err := filepath.Abs(dir)
		if err == nil {
			_, err = os.ReadDir(absolute)
		}
		if err != nil {
			return nil, fault.New(fault.Usage, "--binaries: %w", err).WithFix("Name a directory that holds etcd or the Kubernetes programs.")
		}
		for _, name := range append([]string{Etcd}, OfKubernetes...) {
			path := filepath.Join(absolute, name)
			if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
				continue
			}
			if program, err := identify(ctx, name, path); err == nil {
				d.found = append(d.found, program)
			} else {
				d.unusable[name] = append(d.unusable[name], err.Error())
			}
		}
	}
	return d, ctx.Err()
}

// Find takes the nearest patch of the same minor version. Of etcd it takes any version, since that only holds the copy.
func (d *Directories) Find(_ context.Context, name string, version model.Version) (Program, error) {
	named := model.Where(d.found, func(p Program) bool { return p.Name == name })
	suitable := model.Where(named, func(p Program) bool { return name == Etcd || p.Version.Series() == version.Series() })
	if len(suitable) > 0 {
		distance := func(a, b int) int { return max(a-b, b-a) }
		return slices.MinFunc(suitable, func(a, b Program) int {
			return cmp.Or(cmp.Compare(distance(a.Version.Minor, version.Minor), distance(b.Version.Minor, version.Minor)),
				cmp.Compare(distance(a.Version.Patch, version.Patch), distance(b.Version.Patch, version.Patch)))
		}), nil
	}

	wanted, others := name+" "+version.Series(), slices.Clone(d.unusable[name])
	if name == Etcd {
		wanted = name
	}
	for _, program := range named {
		others = append(others, program.Path+" is "+program.Version.String())
	}
	lack := "--binaries has no " + wanted
	if len(others) > 0 {
		lack += " (" + model.Brief(others) + ")"
	}
	return Program{}, fault.New(fault.Usage, "%w", missingError{errors.New(lack)}).
		WithFix("Add --binaries DIR for a directory that holds it, or leave the flag out to download all programs.")
}

var versionLine = regexp.MustCompile(`^(?:Kubernetes|etcd Version:) (\S+)`)

func identify(ctx context.Context, name, path string) (Program, error) {
	const timeout = time.Minute
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stdout, err := child.Run(ctx, child.Command{Path: path, Args: []string{"--version"}, Env: Environment(), ReadOnly: true})
	if err != nil {
		return Program{}, fmt.Errorf("%s does not run here: %w", path, err)
	}
	match := versionLine.FindSubmatch(stdout)
	if match == nil {
		firstLine, _, _ := strings.Cut(string(stdout), "\n")
		return Program{}, fmt.Errorf("%s reports no version, but %.60q", path, firstLine)
	}
	version, err := model.ParseVersion(string(match[1]))
	return Program{Name: name, Path: path, Version: version}, err
}

// Environment is all that a program needs. It has nothing of the user's, and so no credential.
func Environment() []string {
	// Before 3.5, etcd refuses arm64 without this.
	return []string{"PATH=", "ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
}

// Package programs finds etcd and the Kubernetes programs for a rehearsal: in the user's directories, or by download.
package programs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Etcd completes the names that model and inspect have.
const Etcd = "etcd"

// OfKubernetes are the programs that each hop needs.
var OfKubernetes = []string{model.KubeAPIServer, model.KubeControllerManager, model.KubeScheduler, inspect.Kubelet}

// Program is an executable file, with the version that it reports.
type Program struct {
	Name, Path string
	Version    model.Version
}

// Source is where programs come from.
type Source interface {
	// Find may return another version than the one that is asked for.
	Find(ctx context.Context, name string, version model.Version) (Program, error)
}

// Set has one hop's programs, by name. It may lack the kubelet.
type Set map[string]Program

// ForHop finds the programs of one version. Its notes say where they are not quite the ones that will run.
func ForHop(ctx context.Context, source Source, version model.Version) (set Set, notes []string, err error) {
	set = Set{}
	for _, name := range OfKubernetes {
		program, err := source.Find(ctx, name, version)
		if _, isMissing := errors.AsType[missingError](err); isMissing && name == inspect.Kubelet {
			notes = append(notes, fmt.Sprintf("The kubelet's settings for %s were not tried: %v.", version, err))
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		set[name] = program
		if note := fmt.Sprintf("Kubernetes %s stood in for %s.", program.Version, version); program.Version != version && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return set, notes, nil
}

// missingError is for a program that is not there, or that this system cannot run.
type missingError struct{ error }

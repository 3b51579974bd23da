package tfrunner

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// Layout says where terraform runs and where kops writes. Both are absolute, and they may be the same.
type Layout struct {
	Dir string
	Out string
}

var renderedClusterName = regexp.MustCompile(`(?m)^\s*cluster_name\s*=\s*"([^"]*)"`)

// CheckOut refuses to let kops overwrite a kubernetes.tf that is not its own rendering of this cluster.
func (l Layout) CheckOut(cluster string) error {
	path := filepath.Join(l.Out, "kubernetes.tf")
	rendered, err := l.rendered()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	switch match := renderedClusterName.FindSubmatch(rendered); {
	case match == nil:
		return fault.New(fault.Blocked, "%s was not written by kops, which would overwrite it", path).
			WithFix("Point --terraform-out at the folder that kops renders this cluster into.")
	case string(match[1]) != cluster:
		return fault.New(fault.Blocked, "%s belongs to the cluster %s, not to %s", path, match[1], cluster).
			WithFix("Point --terraform-dir and --terraform-out at this cluster's folders.")
	}
	return nil
}

var renderedResource = regexp.MustCompile(`(?m)^resource "([^"]+)" "([^"]+)"`)

// Resources lists the resources that kops has rendered, each as "type.name".
func (l Layout) Resources() (map[string]bool, error) {
	rendered, err := l.rendered()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.Usage, "there is no kubernetes.tf in %s", l.Out).
			WithFix("Point --terraform-dir, or --terraform-out, at the folder that kops renders into.")
	}
	resources := map[string]bool{}
	for _, match := range renderedResource.FindAllSubmatch(rendered, -1) {
		resources[string(match[1])+"."+string(match[2])] = true
	}
	return resources, err
}

func (l Layout) rendered() ([]byte, error) {
	const maxRenderedBytes = 64 << 20
	return bounded.ReadFile(filepath.Join(l.Out, "kubernetes.tf"), maxRenderedBytes)
}

package tfrunner

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/tffile"
)

// Layout says where terraform runs and where kops writes. Both are absolute, and they may be the same.
type Layout struct {
	Dir string
	Out string
}

// CheckOut refuses to let kops overwrite a kubernetes.tf that is not its own rendering of this cluster.
func (l Layout) CheckOut(cluster string) error {
	path := filepath.Join(l.Out, tffile.Name)
	owner, err := tffile.ClusterName(l.Out)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case owner == "":
		return fault.New(fault.Blocked, "%s was not written by kops, which would overwrite it", path).
			WithFix("Point --terraform-out at the folder that kops renders this cluster into.")
	case owner != cluster:
		return fault.New(fault.Blocked, "%s belongs to the cluster %s, not to %s", path, owner, cluster).
			WithFix("Point --terraform-dir and --terraform-out at this cluster's folders.")
	}
	return nil
}

// Resources lists the resources that kops has rendered, each as "type.name".
func (l Layout) Resources() (map[string]bool, error) {
	rendered, err := tffile.Resources(l.Out)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.Usage, "there is no kubernetes.tf in %s", l.Out).
			WithFix("Point --terraform-dir, or --terraform-out, at the folder that kops renders into.")
	}
	resources := map[string]bool{}
	for _, resource := range rendered {
		resources[resource.Type+"."+resource.Name] = true
	}
	return resources, err
}

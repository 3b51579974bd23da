package lab

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/flagbuilder"
)

// kopsAPIServerArgs are the flags that nodeup makes from a nodeupconfig, with our paths and addresses.
func (l *Lab) kopsAPIServerArgs(s *system, seat *seat) ([]string, error) {
	config := s.config.APIServerConfig.KubeAPIServer.DeepCopy()
	config.EtcdServers = []string{seat.client["main"]}
	for i, override := range config.EtcdServersOverrides {
		if !strings.HasPrefix(override, "/events#") {
			return nil, fmt.Errorf("the lab has no etcd for %s", override)
		}
		config.EtcdServersOverrides[i] = "/events#" + seat.client["events"]
	}
	// It waits for the node lifecycle controller, which the lab does not run.
	config.DisableAdmissionPlugins = append(config.DisableAdmissionPlugins, "TaintNodesByCondition")
	fromKops, err := flagbuilder.BuildFlagsList(config)
	if err != nil {
		return nil, err
	}
	// Where a flag is given twice, the last counts.
	return slices.Concat(fromKops, l.localAPIServerArgs(seat.api)), nil
}

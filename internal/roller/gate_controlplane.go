package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
)

// stablePeriod is how long the control plane must stay healthy if an etcd cluster is one that no API server can tell us about.
const stablePeriod = time.Minute

const quorumFix = "Repair the machine or etcd member that is named. Until then, terminate no other control-plane machine. " +
	"A running machine whose Node was deleted registers again when its kubelet is restarted."

// controlPlaneGate opens when the whole control plane is healthy, so that it can spare a node.
func (r *roll) controlPlaneGate() *gate {
	var health streak
	ask := func(ctx context.Context) (string, error) {
		var faults []string
		for _, g := range r.groups {
			faults = append(faults, r.capacity(g).faults...)
		}
		var members quorum.Report
		var err error
		if len(faults) == 0 {
			members, err = r.Quorum.Inspect(ctx)
			faults = members.Faults()
		}
		healthy := err == nil && len(faults) == 0
		if health.lasts(healthy) < stablePeriod && healthy && members.PodOnly {
			return fmt.Sprintf("cannot check one etcd cluster through the API servers; its pods must stay Ready for %s instead", stablePeriod), nil
		}
		return model.Brief(faults), err
	}
	return &gate{what: "a healthy control plane", timeout: r.readyTimeout() + stablePeriod, fix: quorumFix, watchesAWS: true, ask: ask}
}

// serversGate holds the other nodes while the control plane lacks one of its own.
func (r *roll) serversGate(wanted int) *gate {
	return &gate{what: "a healthy control plane", timeout: r.readyTimeout(), ask: func(context.Context) (string, error) {
		var faults []string
		for name := range r.index.servers {
			if !r.index.nodes[name].Ready {
				faults = append(faults, fmt.Sprintf("control-plane node %s is not Ready", name))
			}
		}
		if len(r.index.servers) < wanted {
			faults = append(faults, fmt.Sprintf("the control plane has %d of %d nodes", len(r.index.servers), wanted))
		}
		slices.Sort(faults)
		return model.Brief(faults), nil
	}}
}

package publish

import (
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Capabilities are what a mode and a release of kops come to. Nothing else turns those two into behaviour.
type Capabilities struct {
	// RendersFiles is set if kops only writes files, and changes no resource itself.
	RendersFiles bool
	// RunsTerraform is set if we make the plan, and so can judge it.
	RunsTerraform bool
	// AwaitsUser is set if the user's pipeline applies, which may take days.
	AwaitsUser bool
	// FilterLeaks is set if an update of some groups takes the others out of what the whole cluster shares:
	// cluster-autoscaler's node groups, Karpenter's NodePools, and the permissions for a warm pool's lifecycle hook.
	FilterLeaks bool
}

// CapabilitiesOf returns those of a mode, with a release of kops.
func CapabilitiesOf(mode state.Mode, kops model.Version) Capabilities {
	switch mode {
	case state.Terraform:
		return Capabilities{RendersFiles: true, RunsTerraform: true}
	case state.External:
		return Capabilities{RendersFiles: true, AwaitsUser: true}
	}
	return Capabilities{FilterLeaks: kops.Minor < 37}
}

// RendersFiles is the one capability that is asked for where there is no kops.
func RendersFiles(mode state.Mode) bool { return CapabilitiesOf(mode, model.Version{}).RendersFiles }

// Can returns the publisher's capabilities.
func (p *Publisher) Can() Capabilities { return CapabilitiesOf(p.Options.Mode, p.KopsVersion) }

// DropsNodeGroups reports whether the first update leaves kops's cluster-autoscaler with nothing to scale, until the second.
func (p *Publisher) DropsNodeGroups() bool {
	return p.Can().FilterLeaks && p.Cluster.ManagedAutoscaler && !p.OnlyRestores
}

// PinsKarpenter reports whether the first update must include Karpenter's groups. Left out, their NodePools would
// drop out of an addon that deletes what it no longer lists, and their nodes would go with them.
func (p *Publisher) PinsKarpenter() bool {
	return p.Can().FilterLeaks && p.Cluster.HasGeneratedPools(p.KopsVersion) && !p.OnlyRestores
}

// CanHoldGroups reports whether the second update can leave a group's configuration as it is.
func (p *Publisher) CanHoldGroups() bool { return !p.DropsNodeGroups() && !p.PinsKarpenter() }

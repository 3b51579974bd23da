package podsim

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

func (r *replica) claim() string { return fmt.Sprintf("data-%s-%d", r.Name, r.ordinal) }

// bind creates a replica's volume where it first runs.
func (c *Cluster) bind(r *replica, n *node) {
	switch {
	case r.Local && r.home == "":
		r.home = n.Name
	case r.Zonal && r.zone == "":
		r.zone = n.zone.name
	default:
		return
	}
	c.publish(r.describeVolume)
}

func (r *replica) describeVolume(d snapshot.Delta) {
	key, value := corev1.LabelTopologyZone, r.zone
	if r.Local {
		key, value = corev1.LabelHostname, r.home
	}
	if value == "" {
		return
	}
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}}
	d.Volumes[r.claim()] = &model.Volume{
		Claim:    model.Ref{Namespace: Namespace, Name: r.claim()},
		Affinity: nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}),
	}
}

// DeleteLostClaims lets the replicas whose local volumes are gone start anew, as their operator would.
func (c *Cluster) DeleteLostClaims(name string) {
	for _, r := range c.app(name).replicas {
		if c.nodes[r.home] == nil {
			r.home = ""
		}
	}
	c.retryPending()
}

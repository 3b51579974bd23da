package sim

import (
	"fmt"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Boot is all that decides what an instance runs.
type Boot struct{ Image, MachineType, ConfigHash string }

func (b Boot) String() string { return fmt.Sprintf("%s%s/%.4s", b.Image, b.MachineType, b.ConfigHash) }

// Machine is an instance, as its owner sees it with AWS's console and kubectl.
type Machine struct {
	ID, Group string
	IsWorker  bool
	Boots     Boot
	// Node and Kubelet are set once it has joined.
	Node    string
	Kubelet model.Version
	// Marks has what a roll leaves, such as "detached" and "cordoned".
	Marks []string
}

func (m Machine) String() string {
	return strings.Join(append([]string{m.ID, m.Group, m.Kubelet.String(), m.Boots.String()}, m.Marks...), " ")
}

func (g *group) boot(index int) Boot {
	return Boot{Image: g.images[index], MachineType: g.template(index).InstanceType, ConfigHash: g.template(index).ConfigHash}
}

// Call the methods below under Do, or from Knobs.Fault.

// Machines lists the instances that exist, oldest first.
func (w *World) Machines() (machines []Machine) {
	for _, i := range w.live(nil) {
		machine := Machine{ID: i.id, Group: i.group.Name, IsWorker: i.group.Role == model.Worker, Boots: i.group.boot(i.template), Marks: i.marks()}
		if i.node != nil {
			machine.Node, machine.Kubelet = i.node.Name, i.version
		}
		machines = append(machines, machine)
	}
	return machines
}

// Published is what a group launches now.
func (w *World) Published(name string) Boot {
	g := w.group(name)
	return g.boot(g.launches)
}

// Specified is what a group would launch after a full update.
func (w *World) Specified(name string) Boot {
	g := w.group(name)
	return Boot{Image: g.image, MachineType: g.machineType, ConfigHash: nodeConfig(g, w.specVersion, w.specVersion).Hash()}
}

// Reclaim ends an instance without warning, as EC2 does with Spot.
func (w *World) Reclaim(id string) {
	w.instance(id).terminated = true
	w.refill()
}

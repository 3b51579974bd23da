package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// etcdCatchUp is how long a Ready control-plane node's etcd member stays out of the quorum. kops cannot see this.
const etcdCatchUp = 20 * time.Second

// runsMember holds for a machine that has booted and is not frozen, whether or not it has a Node.
func (i *instance) runsMember() bool {
	return i.group.Role == model.ControlPlane && !i.joined.IsZero() && !time.Now().Before(i.frozenUntil)
}

func (i *instance) inQuorum() bool {
	return i.runsMember() && time.Since(i.joined) >= etcdCatchUp && !time.Now().Before(i.hungUntil)
}

// membersDown names the groups that the spec gives a member, and in which no machine passes the test.
func (w *World) membersDown(isUp func(*instance) bool) (groups []string) {
	for _, g := range w.groups {
		if len(g.Etcd) > 0 && !slices.ContainsFunc(w.live(g), isUp) {
			groups = append(groups, g.Name)
		}
	}
	return groups
}

func (w *World) hasQuorum() bool {
	return 2*len(w.membersDown((*instance).runsMember)) < max(w.options.ControlPlane, 1)
}

// MembersAreHealthy reports whether every member is in its quorum. Call it under Do.
func (w *World) MembersAreHealthy() bool { return len(w.membersDown((*instance).inQuorum)) == 0 }

// FreezeMachine stops a group's machine for a while: its members are down, and its Node is NotReady. Call it under Do.
func (w *World) FreezeMachine(name string, duration time.Duration) {
	for _, i := range w.live(w.group(name)) {
		i.frozenUntil = time.Now().Add(duration)
	}
}

// HangMember keeps a group's member from answering for a while. Its Node and pods stay Ready. Call it under Do.
func (w *World) HangMember(name string, duration time.Duration) {
	for _, i := range w.live(w.group(name)) {
		i.hungUntil = time.Now().Add(duration)
	}
}

// DeleteNode removes the Nodes of a group, whose machines run on. Call it under Do.
func (w *World) DeleteNode(name string) {
	for _, i := range w.live(w.group(name)) {
		i.node = nil
	}
}

// Resize sets a group's desired capacity, and ends the machines that it has too many. Call it under Do.
func (w *World) Resize(name string, desired int) {
	g := w.group(name)
	g.desired = desired
	for live := w.live(g); len(live) > desired; live = live[1:] {
		live[0].terminated = true
	}
}

func (w *World) answersFromEtcd(node string) bool {
	i := w.instanceOfNode(node)
	return i != nil && i.inQuorum()
}

func (k kube) CheckEtcdOn(ctx context.Context, node string, _ []string) error {
	answer, err := ask(ctx, k.Process, func(w *World) error {
		switch {
		case w.Knobs.NoPortForward:
			return model.ErrNoPortForward
		case !w.answersFromEtcd(node):
			return errors.New("no answer")
		}
		return nil
	})
	return errors.Join(err, answer)
}

// EtcdHealthAt gets no answer from an API server whose member hangs.
func (k kube) EtcdHealthAt(ctx context.Context, address string) (model.EtcdHealth, error) {
	return ask(ctx, k.Process, func(w *World) model.EtcdHealth {
		if w.options.OutsideVPC || !w.answersFromEtcd("node-"+address) {
			return model.EtcdUnreachable
		}
		return model.EtcdHealthy
	})
}

// CheckEtcd is answered by a healthy server, as it may always be behind a load balancer.
func (k kube) CheckEtcd(ctx context.Context) error {
	_, err := ask(ctx, k.Process, func(*World) bool { return true })
	return err
}

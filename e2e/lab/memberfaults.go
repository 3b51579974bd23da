package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// HangMember suspends a group's member of one etcd cluster, in a strict lab. Its pod stays Ready, since it has no probe.
func (l *Lab) HangMember(group, etcdCluster string) (resume func() error, err error) {
	m, err := l.fleet.servingIn(group)
	if err != nil {
		return nil, err
	}
	return func() error { return l.fleet.suspend(m, false, etcdCluster) }, l.fleet.suspend(m, true, etcdCluster)
}

// FreezeMachine suspends all that runs on a group's control-plane machine, in a strict lab, and turns its Node NotReady.
func (l *Lab) FreezeMachine(ctx context.Context, group string) (resume func(context.Context) error, err error) {
	m, err := l.fleet.servingIn(group)
	if err != nil {
		return nil, err
	}
	set := func(ctx context.Context, frozen bool, ready corev1.ConditionStatus) error {
		l.fleet.mu.Lock()
		if frozen {
			m.server.hangUp()
			m.server.endpoint = nil
		} else {
			l.fleet.openEndpoint(m)
		}
		l.fleet.mu.Unlock()
		if err := l.fleet.suspend(m, frozen, slices.Concat(etcdClusters, []string{"kube-apiserver"})...); err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, ready)
		// etcd may have to elect a leader first.
		return l.waitFor(ctx, "the Node of "+m.ID, func(ctx context.Context) error {
			_, err := l.Kubernetes.CoreV1().Nodes().Patch(ctx, m.ID, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
			return err
		})
	}
	return func(ctx context.Context) error { return set(ctx, false, corev1.ConditionTrue) }, set(ctx, true, corev1.ConditionUnknown)
}

func (f *fleet) servingIn(group string) (*machine, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.machines, func(m *machine) bool { return m.Group == group && m.up() && m.server.endpoint != nil })
	if i < 0 {
		return nil, fmt.Errorf("no machine of %s runs etcd members of its own", group)
	}
	return f.machines[i], nil
}

func (f *fleet) suspend(m *machine, suspended bool, names ...string) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		signal := syscall.SIGCONT
		delete(m.server.suspended, name)
		if suspended {
			signal, m.server.suspended[name] = syscall.SIGSTOP, true
		}
		err = errors.Join(err, m.server.processes[name].Signal(signal))
		f.lab.event("%s on %s of %s: %s", name, m.ID, m.Group, signal)
	}
	return err
}

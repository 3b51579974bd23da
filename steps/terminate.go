package steps

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

func (u *Upgrade) quorumGate() *quorum.Gate {
	u.quorumOnce.Do(func() { u.quorum = quorum.NewGate(u.Cluster, u.Kube, u.observe) })
	return u.quorum
}

// terminate is the only way in which a control-plane machine is ended. If etcd cannot spare it now, it says why.
func (u *Upgrade) terminate(ctx context.Context, s *orchestrator.Session, group model.Group, id, what string) (blocked string, err error) {
	// This look only keeps a wait out of the journal. The one that counts comes after the journal's write.
	if blocked, err := u.quorumGate().Check(ctx, group); err != nil || blocked != "" {
		return blocked, err
	}
	if group.MayHoldEtcd() {
		if err := u.recordEtcdBackups(ctx, s); err != nil {
			return "", err
		}
	}
	err = s.Change(ctx, what, smallChangeTimeout, func(ctx context.Context) (err error) {
		blocked, err = u.quorumGate().Terminate(ctx, group, id, u.Cloud.Terminate)
		return err
	})
	return blocked, err
}

// terminateDrained ends a control-plane machine that kops has drained, as soon as etcd can spare it.
func (u *Upgrade) terminateDrained(ctx context.Context, s *orchestrator.Session, group model.Group, id string) error {
	err := s.Wait(ctx, "the other etcd members before terminating "+id, u.timeout(), func(ctx context.Context) (string, error) {
		return u.terminate(ctx, s, group, id, fmt.Sprintf("Terminating %s of %s", id, group.Name))
	})
	if err != nil {
		return withQuorumFix(err)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(u.Options.ControlPlaneInterval.Duration):
		return nil
	}
}

func withQuorumFix(err error) error {
	if _, timedOut := errors.AsType[*orchestrator.TimeoutError](err); !timedOut {
		return err
	}
	return fault.New(fault.Failed, "%w", err).WithFix("Bring back what is named, and terminate no other control-plane machine meanwhile. " +
		"A running machine whose Node was deleted registers again when its kubelet is restarted.")
}

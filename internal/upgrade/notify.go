package upgrade

import (
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// notifier tells of a run while it goes on. The command line tells of its end, since a command can also fail before there is a run.
type notifier struct {
	Service
	run  *state.Run
	send func(notify.Notice)
	// phase and hop are those of the last notice.
	phase, hop string
}

func (n *notifier) tell(event notify.Event, message string) {
	if n.send != nil {
		n.send(notify.Notice{
			Event: event, Cluster: n.run.Cluster, Run: n.run.ID, Kind: n.run.Purpose(), From: n.run.From, To: n.run.To,
			Phase: n.phase, Hop: n.hop, Message: message,
		})
	}
}

func (n *notifier) started(resumed bool) {
	verb := "started"
	if resumed {
		verb = "resumed"
	}
	n.tell(notify.Started, fmt.Sprintf("%s has %s %s", n.Holder, verb, titleOf(n.run)))
}

func (n *notifier) stepBegins(step orchestrator.Step) {
	if phase := steps.PhaseOf(step.ID); phase != "" && (phase != n.phase || step.Hop != n.hop) {
		n.phase, n.hop = phase, step.Hop
		n.tell(notify.Phase, fmt.Sprintf("the %s phase for %s has begun", phase, step.Hop))
	}
}

func (n *notifier) gateClosed(reason string) { n.tell(notify.Waiting, "no drain begins while "+reason) }

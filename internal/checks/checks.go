// Package checks predicts, without writing anything, what would make an upgrade fail.
package checks

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Result is how a check came out.
type Result string

// The results. A check that could not run is Unknown, never Pass.
const (
	Pass    Result = "pass"
	Warn    Result = "warn"
	Fail    Result = "fail"
	Unknown Result = "unknown"
)

// Finding is what one check found.
type Finding struct {
	ID      string   `json:"id"`
	Result  Result   `json:"result"`
	Message string   `json:"message"`
	Fix     string   `json:"fix"`
	Objects []string `json:"objects,omitempty"`
	// Hop is the version that the finding is about, for a check that is run once a hop.
	Hop string `json:"hop,omitempty"`
	// Waived is set when --skip-check lets the upgrade past it, and Blocks when it stops the upgrade.
	Waived bool `json:"waived,omitempty"`
	Blocks bool `json:"blocks,omitempty"`

	// SameCauseAs is the ID of another finding that tells what has kept this check from running.
	SameCauseAs string `json:"sameCauseAs,omitempty"`
	// Faulty names what a run would wait for in vain, and so must not once the check is waived.
	Faulty []string `json:"-"`
	// Subjects names the objects that it would block for, by what stays the same while their pods and nodes come and go.
	Subjects []string `json:"-"`
	// unwaivable is set if the run would stall whatever was waived.
	unwaivable bool
	// cause is the error that the finding rests on.
	cause error
	// essential makes this one finding block when it is Unknown, as those of an essential check do.
	essential bool
}

// Scope is what a program asks of the checks. The zero value is an upgrade's.
type Scope struct {
	// KeepsVersion is set if only the nodes of groups that change are replaced.
	KeepsVersion bool
	// OnlyRestores is set if kops publishes nothing, and only the checks in ofRollback apply.
	OnlyRestores bool
	// TakesServersBack is set if the control plane is among what is restored.
	TakesServersBack bool
}

// Facts are what checks judge. Each function looks only once, and may be called from several goroutines.
type Facts struct {
	Scope
	Cluster     model.Cluster
	Options     state.Options
	Hops        []model.Hop
	KopsVersion model.Version
	// From is the newest version that a control plane which goes back has had.
	From model.Version
	// Approvals has what the run was shown. SkippedNow are the waivers that this very command was given, and so hold for what is there now.
	Approvals  publish.Approvals
	SkippedNow []string
	// PlanOnly is set when no run will follow, and Estimate is how long one would take.
	PlanOnly bool
	Estimate func() time.Duration
	// Underway is set once a run has published anything for this hop, and Paused while it holds an autoscaler.
	Underway, Paused bool
	// PausesAutoscalers is set if the run stops them for a while.
	PausesAutoscalers bool

	LastKopsVersion func() (model.Version, error)
	// Groups needs only AWS, and View the Kubernetes API as well.
	Groups           func() ([]model.GroupView, error)
	View             func() (model.View, error)
	IsOnlyServerDown func() bool
	// FreshView looks again.
	FreshView   func() (model.View, error)
	Validation  func() ([]model.Failure, error)
	Autoscalers func() ([]model.Autoscaler, error)
	Pools       func() ([]model.Pool, error)
	NodeClasses func() ([]model.NodeClass, error)
	// Changes previews the update to a hop's version.
	Changes     func(model.Hop) (model.Changes, error)
	EtcdMembers func() (quorum.Report, error)
	// WantedAddons are those in the state store, and AppliedAddons those in the cluster.
	WantedAddons, AppliedAddons func() ([]model.Addon, error)
	// Gates asks each of the user's gates once.
	Gates func() model.GateAnswers

	Inspected
}

func (f Facts) lastHop() model.Hop { return f.Hops[len(f.Hops)-1] }

// check has either judge or, if it is run once a hop, judgeHop. An error makes the result Unknown.
type check struct {
	id string
	// essential checks block the upgrade when they cannot run, as well as when they fail.
	essential  bool
	unwaivable bool
	// awaited checks only warn once a run is under way, since it causes such faults itself, and waits for them or repairs them.
	awaited  bool
	judge    func(Facts) (Finding, error)
	judgeHop func(Facts, model.Hop) (Finding, error)
}

// The checks whose waivers hold to the end of a run.
const (
	AddonsApplied      = "addons-applied"
	ClusterValidates   = "cluster-validates"
	AutoscalerManagers = "autoscaler-managers"
)

// IDs lists every check.
func IDs() []string {
	ids := make([]string, len(all))
	for i, c := range all {
		ids[i] = c.id
	}
	return ids
}

// Waivable lists the checks that --skip-check takes.
func Waivable() []string {
	return slices.DeleteFunc(IDs(), func(id string) bool { return ValidateWaivers([]string{id}) != nil })
}

// ValidateWaivers refuses an ID that names no check, or one that cannot be waived.
func ValidateWaivers(ids []string) error {
	for _, id := range ids {
		switch i := slices.IndexFunc(all, func(c check) bool { return c.id == id }); {
		case i < 0:
			return fault.New(fault.Usage, "there is no check named %.60q", id).WithFix("`kops-safe-upgrade plan` shows the ID of each check.")
		case all[i].unwaivable:
			return fault.New(fault.Usage, "the check %s cannot be skipped", id).WithFix("Follow the fix that `kops-safe-upgrade plan` gives for it.")
		}
	}
	return nil
}

// Run runs all checks side by side.
func Run(facts Facts) Report { return RunOnly(facts, facts.applying()) }

// RunOnly is Run for the checks with these IDs.
func RunOnly(facts Facts, ids []string) Report {
	selected := model.Where(all, func(c check) bool { return slices.Contains(ids, c.id) })
	if facts.Cluster.Cloud != "aws" {
		// The others would ask AWS about a cluster that is not there.
		selected = all[:1]
	}
	findings := make([][]Finding, len(selected))
	var running sync.WaitGroup
	for i, c := range selected {
		running.Go(func() { findings[i] = c.run(facts) })
	}
	running.Wait()
	return Report(slices.Concat(findings...)).withCausesShared()
}

func (c check) run(facts Facts) []Finding {
	if c.judge != nil {
		finding, err := c.judge(facts)
		return []Finding{c.conclude(facts, finding, err)}
	}
	var findings []Finding
	for _, hop := range facts.Hops {
		finding, err := c.judgeHop(facts, hop)
		finding = c.conclude(facts, finding, err)
		finding.Hop = hop.Version.String()
		findings = append(findings, finding)
	}
	return findings
}

func (c check) conclude(facts Facts, finding Finding, err error) Finding {
	if err != nil {
		finding = Finding{Result: Unknown, Message: "could not be checked: " + err.Error(), Fix: fault.FixOf(err), cause: err}
		if fault.KindOf(err) == fault.Blocked {
			finding.Result, finding.Message = Fail, err.Error()
		}
	}
	finding.ID = c.id
	isAwaited := c.awaited && facts.Underway
	if isAwaited && finding.Result == Fail {
		finding.Result, finding.Fix = Warn, "The run waits for this, or repairs it, before it goes on."
	}
	waivable := !c.unwaivable && !finding.unwaivable
	finding.Waived = finding.Result != Pass && waivable && slices.Contains(facts.Options.SkipChecks, c.id)
	if uncovered := facts.uncovered(finding); finding.Waived && len(uncovered) > 0 {
		finding.Waived = false
		finding.Message = fmt.Sprintf("it was waived before it found %s; %s", model.Brief(uncovered), finding.Message)
		finding.Fix = strings.TrimSpace(finding.Fix + " To have the waiver cover that too, give it again.")
	}
	isEssential := c.essential || finding.essential
	finding.Blocks = !finding.Waived && (finding.Result == Fail || finding.Result == Unknown && isEssential && !isAwaited)
	return finding
}

// uncovered returns the objects that a finding has beyond those for which its check was waived.
func (f Facts) uncovered(finding Finding) []string {
	if f.Approvals.Shown == nil || slices.Contains(f.SkippedNow, finding.ID) {
		return nil
	}
	shown, wasShown := f.Approvals.Shown.Waived[finding.ID]
	return model.Where(finding.Subjects, func(subject string) bool { return wasShown && !slices.Contains(shown, subject) })
}

// Label is the check's ID, and its hop if it has one.
func (f Finding) Label() string {
	if f.Hop == "" {
		return f.ID
	}
	return f.ID + "@" + f.Hop
}

func found(result Result, format string, args ...any) Finding {
	return Finding{Result: result, Message: fmt.Sprintf(format, args...)}
}

func (f Finding) withFix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

func (f Finding) causedBy(err error) Finding {
	f.cause = err
	return f
}

func (f Finding) about(objects []string) Finding {
	f.Objects = objects
	if f.Result == Fail {
		f.Subjects = objects
	}
	return f
}

func (f Facts) publishing() publish.Capabilities {
	return publish.CapabilitiesOf(f.Options.Mode, f.KopsVersion)
}

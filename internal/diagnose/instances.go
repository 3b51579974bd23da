package diagnose

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// An update writes a launch template and its nodeupconfig apart. A mismatch is named after the first wait, and is fatal after the second.
	hashThreshold, hashFatalThreshold = 40 * time.Second, 90 * time.Second
	// consoleThreshold is how old an instance is before its console is read.
	consoleThreshold = 30 * time.Second
	// bootThreshold is more than the slowest healthy boot.
	bootThreshold            = 10 * time.Minute
	maxConsoles              = 4
	consoleLines, shownLines = 60, 6
	// A group that is short tries to launch more often than this.
	maxLaunchAttemptAge = time.Hour
	// quickestBoot is less than any instance takes from its launch to reading its nodeupconfig.
	quickestBoot = 10 * time.Second
)

func (e *exam) findFailedLaunches(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, group := range e.groups {
		serving := len(model.Where(group.Instances, model.Instance.IsMember))
		if serving >= group.Desired {
			continue
		}
		attempts, err := e.kops.Fleet.LaunchAttempts(ctx, group.Group)
		if i := slices.IndexFunc(attempts, func(a model.LaunchAttempt) bool { return !a.Failed || e.lasted(a.At, maxLaunchAttemptAge) }); i >= 0 {
			attempts = attempts[:i]
		}
		e.noteReadError(err)
		if err != nil || len(attempts) == 0 {
			continue
		}
		message, since := clean(attempts[0].Message), attempts[len(attempts)-1].At
		if m, known := matchSignature(inLaunch, []string{message}, model.Pod{}); known && e.lasted(since, m.threshold) {
			subject, finding := m.finding("{group}", group.Name)
			finding.Shared.Group, finding.Evidence = group.Name, []string{
				fmt.Sprintf("%s has %d of %d instances, and its launches have failed for %s", group.Name, serving, group.Desired, e.age(since)),
				"scaling activity: " + message,
			}
			e.add(subject, finding)
		}
	}
}

// A boot is an instance that has no Node, and the end of its console.
type boot struct {
	model.Instance
	console []string
	// stranded is set if it asks for a nodeupconfig that is gone, and has not booted from it.
	stranded bool
}

// isStranded judges an instance that is not known to have a Node.
func (e *exam) isStranded(ctx context.Context, group model.GroupView, instance model.Instance) bool {
	if instance.ConfigHash == "" || instance.ConfigHash == group.Config.Hash() {
		return false
	}
	if e.apiErr == nil {
		return true
	}
	// With the API down, an old instance that serves well has the same hash. Only the time of its launch tells them apart.
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	written, _, err := e.kops.Store.NodeConfigWritten(ctx, group.Group)
	e.noteReadError(err)
	if err != nil {
		return false
	}
	timeToRead := written.Sub(instance.LaunchedAt)
	if timeToRead >= quickestBoot && timeToRead < bootThreshold {
		e.notes = append(e.notes, fmt.Sprintf("%s of %s was launched shortly before its nodeupconfig was replaced, and may have been too late to read it. "+
			"If `journalctl -u kops-configuration` there shows a hash mismatch, it can never boot.", instance.ID, group.Name))
	}
	return timeToRead < quickestBoot
}

func (e *exam) findFailedBoots(ctx context.Context) {
	consoles := maxConsoles
	for _, group := range e.groups {
		waiting := model.Where(e.unjoined(group), func(i model.Instance) bool { return e.lasted(i.LaunchedAt, consoleThreshold) })
		if e.apiErr != nil && !group.Role.ServesAPI() {
			waiting = nil // No worker joins without the API.
		}
		waiting = e.stillAlive(ctx, group.Group, waiting)
		// The newest is the likeliest to be in trouble, where we cannot tell which have joined.
		slices.SortStableFunc(waiting, func(a, b model.Instance) int { return b.LaunchedAt.Compare(a.LaunchedAt) })
		var boots []boot
		for _, instance := range waiting {
			b := boot{Instance: instance, stranded: e.isStranded(ctx, group, instance)}
			if consoles > 0 {
				consoles--
				b.console = e.readConsole(ctx, instance.ID)
			}
			boots = append(boots, b)
		}
		if !group.Bootable() && group.Template.ConfigHash != "" {
			e.diagnoseHashMismatch(ctx, group, boots)
			continue
		}
		for _, b := range boots {
			e.diagnoseBoot(group, b)
		}
	}
}

func (e *exam) stillAlive(ctx context.Context, group model.Group, instances []model.Instance) []model.Instance {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	alive, err := model.StillAlive(ctx, e.kops.Fleet, group, instances)
	e.noteReadError(err)
	return alive
}

func (e *exam) readConsole(ctx context.Context, id string) []string {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	text, err := e.kops.Fleet.ConsoleOutput(ctx, id)
	e.noteReadError(err)
	lines := last(cleanLines(text), consoleLines)
	e.keepExcerpt("console of "+id, lines)
	return lines
}

// diagnoseHashMismatch is for a group none of whose new instances can boot, so that replacing one would cure nothing.
func (e *exam) diagnoseHashMismatch(ctx context.Context, group model.GroupView, boots []boot) {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	since, err := e.kops.Fleet.TemplateWrittenAt(ctx, group.Template)
	published := "there is no nodeupconfig"
	if err == nil && group.Config.Raw != nil {
		var age time.Duration
		_, age, err = e.kops.Store.NodeConfigWritten(ctx, group.Group)
		since, published = latest(since, e.now.Add(-age)), "the nodeupconfig has "+group.Config.Hash()
	}
	e.noteReadError(err)
	if err != nil || !e.lasted(since, hashThreshold) {
		return
	}
	finding := model.Finding{
		ID: model.FindingHashMismatch, Shared: model.NodeTraits{Group: group.Name},
		Message:  fmt.Sprintf("No new instance of %s can boot: its launch template and its nodeupconfig do not match.", group.Name),
		Evidence: []string{fmt.Sprintf("for %s, launch template %s has asked for the hash %s, and %s", e.age(since), group.Template.Revision, group.Template.ConfigHash, published)},
		Fix: fmt.Sprintf("Finish the update that wrote only one of them: `terraform apply` with no -target, or in direct mode %s. "+
			"In the middle of an upgrade, let `kops-safe-upgrade resume` do it.", e.kopsCommand("update cluster --yes")),
	}
	for _, b := range boots {
		if b.stranded {
			finding.Nodes, finding.Fatal = append(finding.Nodes, b.ID), e.lasted(since, hashFatalThreshold)
			finding.Evidence = append(finding.Evidence, e.notJoined(b))
		}
	}
	e.add(group.Name, finding)
}

func (e *exam) notJoined(b boot) string {
	return fmt.Sprintf("%s was launched %s ago, and has not joined", b.ID, e.age(b.LaunchedAt))
}

func (e *exam) diagnoseBoot(group model.GroupView, b boot) {
	var subject string
	var finding model.Finding
	m, known := matchSignature(inConsole, last(b.console, recentLogLines), model.Pod{})
	switch {
	case group.Bootable() && b.stranded:
		subject, finding = b.ID, model.Finding{
			ID:       model.FindingHashMismatch,
			Message:  fmt.Sprintf("%s of %s can never boot: it was launched for a nodeupconfig that has since been replaced.", b.ID, group.Name),
			Evidence: []string{fmt.Sprintf("its user data asks for the hash %s, and the nodeupconfig has %s", b.ConfigHash, group.Config.Hash())},
			Fix:      fmt.Sprintf("Terminate it, so that its group launches a replacement: `aws ec2 terminate-instances --instance-ids %s`.", model.ShellQuote(b.ID)),
			Cure:     &model.Cure{ReplaceInstance: &model.InstanceToReplace{ID: b.ID, Group: group.Name}},
		}
		if group.MayHoldEtcd() {
			finding.Fix = "If only its Node was deleted, it still runs etcd: restart its kubelet. Otherwise make sure that every other etcd member is healthy. " + finding.Fix
		}
	case known && e.lasted(b.LaunchedAt, m.threshold):
		subject, finding = m.finding("{group}", group.Name, "{instance}", b.ID)
		finding.Evidence = labelled("console of "+b.ID, []string{m.line})
	case e.apiErr == nil && e.lasted(latest(b.LaunchedAt, e.apiUpSince()), bootThreshold):
		subject, finding = group.Name, model.Finding{
			ID: "instance-not-joined", Message: fmt.Sprintf("%s of %s runs, but has not joined the cluster.", b.ID, group.Name),
			Evidence: labelled("console of "+b.ID, last(b.console, shownLines)),
			Fix:      "Read `journalctl -u kops-configuration -u kubelet` on the instance, which shows a denied permission or a failed download, and the log of kops-controller.",
		}
	default:
		return
	}
	finding.Nodes, finding.Shared.Group = []string{b.ID}, group.Name
	finding.Evidence = append([]string{e.notJoined(b)}, finding.Evidence...)
	e.add(subject, finding)
}

package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	shownLogLines, shownEvents = 6, 2
	// A container that still runs is judged by what it says now, and not by an error that it got over.
	recentLogLines = 10
)

// podText is what a pod says of its failure.
type podText struct {
	state       string
	events, log []string
}

// all has the most telling last.
func (t podText) all() []string { return slices.Concat([]string{t.state}, t.events, t.log) }

func (e *exam) readPodText(ctx context.Context, pod model.Pod) podText {
	ctx, cancel := context.WithTimeout(ctx, detailTimeout)
	defer cancel()
	c, text := pod.Failing, podText{state: pod.Trouble()}
	if detail := c.Message + pod.Unschedulable; detail != "" {
		text.state += ": " + detail
	}

	events, err := e.kube.PodWarnings(ctx, pod)
	e.noteReadError(err)
	for _, event := range last(events, 10) {
		// An event from before the pod last changed is about some other trouble.
		if !event.Last.Before(pod.Since.Add(-detailTimeout)) {
			text.events = append(text.events, event.Reason+": "+clean(event.Message))
		}
	}
	e.keepExcerpt("events of "+pod.String(), text.events)

	if !c.Crashed && !c.Running {
		return text
	}
	// Between restarts the kubelet serves the run that crashed either way. Only just after one is that the previous run.
	log, err := e.kube.ContainerLogTail(ctx, pod, false)
	if c.Crashed && c.Restarts > 0 && (err != nil || log == "") {
		log, err = e.kube.ContainerLogTail(ctx, pod, true)
	}
	if err != nil {
		e.noteReadError(fmt.Errorf("the log of %s: %w", pod, err))
	}
	text.log = cleanLines(log)
	e.keepExcerpt("log of "+c.Name+" in "+pod.String(), text.log)
	if c.Running {
		text.log = last(text.log, recentLogLines)
	}
	return text
}

// evidence always has the line that a signature matched.
func (e *exam) evidence(s failingPods, text podText, matched string) []string {
	pod, place := s[0], ""
	if pod.Node != "" {
		place = " on " + pod.Node
	}
	evidence := []string{fmt.Sprintf("pod %s%s, for %s: %s", pod, place, e.age(pod.Since), text.state)}
	if len(s) > 1 {
		evidence = append(evidence, fmt.Sprintf("%s of %s fail in this way", model.Count(len(s), "pod"), pod.Workload))
	}
	pick := func(lines []string, n int) []string {
		if tail := last(lines, n); slices.Contains(tail, matched) || !slices.Contains(lines, matched) {
			return tail
		}
		return append([]string{matched}, last(lines, n-1)...)
	}
	evidence = slices.Concat(evidence,
		labelled("log of "+pod.Failing.Name, pick(text.log, shownLogLines)), labelled("event", pick(text.events, shownEvents)))
	if node := e.node[pod.Node]; node.Complaint != "" {
		evidence = append(evidence, fmt.Sprintf("node %s is not Ready: %s", node.Name, node.Complaint))
	}
	if failsOn := e.sharedBy(s.nodes()).Architecture; failsOn != "" {
		for _, other := range []string{"amd64", "arm64"} {
			if image := pod.Failing.Image; other != failsOn && e.runsOn[imageOn{image, other}] {
				evidence = append(evidence, fmt.Sprintf("%s runs on %s nodes", image, other))
			}
		}
	}
	return evidence
}

func (e *exam) placeholders(s failingPods) []string {
	pod, c := s[0], s[0].Failing
	kubectl := func(verb string, more ...string) string {
		words := append([]string{"-n", pod.Namespace, pod.Name}, more...)
		for i, word := range words {
			words[i] = model.ShellQuote(word)
		}
		return "`kubectl " + verb + " " + strings.Join(words, " ") + "`"
	}
	logs, container := kubectl("logs"), "container "+c.Name
	if c.Name != "" {
		logs = kubectl("logs", "-c", c.Name)
	}
	if c.Init {
		container = "init " + container
	}
	nodes := slices.Compact(slices.Sorted(slices.Values(s.nodes())))
	kind, advice := "node", ""
	if architecture := e.sharedBy(nodes).Architecture; architecture != "" {
		kind = architecture + " node"
	}
	for image, text := range imageAdvice {
		if strings.Contains(c.Image, image) {
			advice = text
		}
	}
	return []string{
		"{workload}", pod.Namespace + "/" + pod.Workload, "{uid}", pod.UID, "{container}", container, "{trouble}", pod.Trouble(),
		"{image}", c.Image, "{registry}", cmp.Or(model.ParseImage(c.Image).Registry(), "Docker Hub"), "{advice}", advice, "{where}", "on " + model.Count(len(nodes), kind),
		"{logs}", logs, "{describe}", kubectl("describe pod"), "{delete}", kubectl("delete pod"),
	}
}

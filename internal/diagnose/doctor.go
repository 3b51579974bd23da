// Package diagnose says why a cluster is unhealthy: the root cause, its evidence and its fix. It only reads.
package diagnose

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Objects are what a Doctor reads at every look: from a snapshot during a run, and otherwise from the API.
type Objects interface {
	Nodes(ctx context.Context) ([]model.Node, error)
	Pods(ctx context.Context, keep func(*model.Pod) bool) ([]model.Pod, error)
	PDBs(ctx context.Context) ([]model.PDB, error)
}

// Kubernetes is what else it reads from the API.
type Kubernetes interface {
	ContainerLogTail(ctx context.Context, pod model.Pod, previous bool) (string, error)
	PodWarnings(ctx context.Context, pod model.Pod) ([]model.Event, error)
	CreationFailures(ctx context.Context) ([]model.Event, error)
	Webhooks(ctx context.Context) ([]inspect.Webhook, error)
	APIServiceAddress(ctx context.Context) (string, error)
	AppliedAddons(ctx context.Context) ([]model.Addon, error)
	NewestRevision(ctx context.Context, deployment model.Ref) (string, error)
	Contest(ctx context.Context, waiting model.Ref, node string) (inspect.Contest, error)
}

// Fleet is what a Doctor reads from EC2 and Auto Scaling.
type Fleet interface {
	ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error)
	LaunchAttempts(ctx context.Context, group model.Group) ([]model.LaunchAttempt, error)
	ConsoleOutput(ctx context.Context, instanceID string) (string, error)
	TemplateWrittenAt(ctx context.Context, template model.Template) (time.Time, error)
}

// Store is what a Doctor reads from the kops state store.
type Store interface {
	NodeConfig(ctx context.Context, group model.Group) (model.NodeConfig, error)
	NodeConfigWritten(ctx context.Context, group model.Group) (at time.Time, age time.Duration, err error)
	Addons(ctx context.Context) ([]model.Addon, error)
	AddonsAge(ctx context.Context) (time.Duration, error)
}

// Kops is the AWS side of a kops cluster.
type Kops struct {
	Cluster model.Cluster
	Fleet   Fleet
	Store   Store
}

// Doctor examines one cluster. Its methods may be called concurrently.
type Doctor struct {
	objects Objects
	kube    Kubernetes
	kops    *Kops

	mu sync.Mutex
	// apiDownSince is the one duration that no object records.
	apiDownSince time.Time
	// joined has the instances that had a Node when the API last answered.
	joined  map[string]bool
	configs map[string]cachedConfig
}

// New returns a Doctor. With a nil kops it needs nothing but the API, and works on any cluster.
func New(objects Objects, kube Kubernetes, kops *Kops) *Doctor {
	return &Doctor{objects: objects, kube: kube, kops: kops}
}

// Examine looks once, and is meant to be called again and again during a roll: an API that is down is a finding
// only once it has stayed down. The error is set only if nothing at all could be read.
func (d *Doctor) Examine(ctx context.Context) ([]model.Finding, error) {
	e, err := d.examine(ctx, apiThreshold)
	return e.findings, err
}

// Survey is Examine for a caller who will not look again, and returns all that it saw.
func (d *Doctor) Survey(ctx context.Context) (Bundle, error) {
	e, err := d.examine(ctx, 0)
	return e.bundle(), err
}

// exam draws the conclusions from one look.
type exam struct {
	*observation

	// explained has, by node, what accounts for other failures there.
	explained map[string]nodeCause
	findings  []model.Finding
	notes     []string
	excerpts  []Excerpt
}

type nodeCause struct {
	// key is that of its finding, or "" while it is too soon to call it one.
	key string
	// onlyStarts means that it keeps new pods from starting, and leaves the running ones alone.
	onlyStarts bool
}

type imageOn struct{ image, architecture string }

func (d *Doctor) examine(ctx context.Context, apiThreshold time.Duration) (*exam, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := &exam{observation: &observation{Doctor: d}, explained: map[string]nodeCause{}}
	// AWS is read first, so that an instance which seems not to have joined really has not.
	awsErr := e.readGroups(ctx)
	e.apiErr = e.readCluster(ctx)
	e.now = time.Now()
	e.noteReadError(awsErr)
	e.trackAPI()

	if e.apiErr == nil {
		e.findServiceRange(ctx)
		e.findSkew()
		e.findFailingPods(ctx)
		e.findBlockedRollouts(ctx)
		e.findUnreadyNodes()
		e.findBlockedDrains(ctx)
		e.findDeadWebhooks(ctx)
		e.findLaggingAddons(ctx)
	}
	e.findFailedLaunches(ctx)
	e.findFailedBoots(ctx)
	e.findOutage(apiThreshold)
	if ctx.Err() != nil {
		return &exam{observation: &observation{Doctor: d}}, ctx.Err()
	}
	slices.SortStableFunc(e.findings, func(a, b model.Finding) int { return cmp.Compare(urgency(b), urgency(a)) })
	if len(e.groups) == 0 {
		return e, e.apiErr
	}
	return e, nil
}

func urgency(f model.Finding) int {
	switch {
	case f.Fatal:
		return 2
	case f.Cure != nil:
		return 1
	}
	return 0
}

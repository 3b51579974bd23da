package checks

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Inspector looks up what only the checks need. No part of it can write.
type Inspector struct {
	Kops    KopsInspector
	Kube    KubeInspector
	Cloud   CloudInspector
	Mirrors MirrorInspector
	Launch  LaunchInspector
	// Misfits asks the API server that a control-plane node booted before, on an etcd of some version, about the cluster's objects.
	Misfits func(ctx context.Context, boot model.Boot, etcd model.Version) ([]inspect.Misfit, error)
	// Diagnose looks once for the causes of the cluster's faults.
	Diagnose func(context.Context) ([]model.Finding, error)
}

// KopsInspector reads the state store, and has kops preview the future.
type KopsInspector interface {
	Spec(ctx context.Context) (inspect.Spec, error)
	Published(ctx context.Context) (inspect.Config, error)
	Render(ctx context.Context, version model.Version) (inspect.Config, error)
	// ReadRender is Render for a preview that has been rendered into dir already.
	ReadRender(ctx context.Context, version model.Version, dir string) (inspect.Config, error)
	AddonsAge(ctx context.Context) (time.Duration, error)
	Backups(ctx context.Context, store string) (model.Backups, error)
	WantedEtcd(ctx context.Context, store string) (model.Version, error)
	StaticPodProblems(ctx context.Context, boot model.Boot) ([]string, error)
}

// KubeInspector reads the Kubernetes API.
type KubeInspector interface {
	Addresses(ctx context.Context) (inspect.Addresses, error)
	Pods(ctx context.Context) ([]model.Pod, error)
	PDBs(ctx context.Context) ([]model.PDB, error)
	Webhooks(ctx context.Context) ([]inspect.Webhook, error)
	NamespaceLabels(ctx context.Context) (map[string]labels.Set, error)
	Volumes(ctx context.Context) ([]model.Volume, error)
	Jobs(ctx context.Context) (map[model.Ref]*model.Job, error)
	DaemonSets(ctx context.Context) ([]model.DaemonSet, error)
	Deployments(ctx context.Context) (map[model.Ref]model.Workload, error)
	SelfHealing(ctx context.Context) (map[string]bool, error)
	DeploymentImages(ctx context.Context, deployment model.Ref) ([]string, error)
	DeprecatedAPIs(ctx context.Context) ([]inspect.DeprecatedAPI, error)
	HeldRollouts(ctx context.Context) ([]model.Ref, error)
	// TryPods and TryAddons make dry runs. They return the refusals that they have found, even with an error about others.
	TryPods(ctx context.Context, pods []model.Ref) (map[model.Ref]string, error)
	TryAddons(ctx context.Context, manifests [][]byte) ([]inspect.Refusal, error)
}

// CloudInspector reads AWS.
type CloudInspector interface {
	AutoScalingGroupNames(ctx context.Context) ([]string, error)
	LaunchAttempts(ctx context.Context, group model.Group) ([]model.LaunchAttempt, error)
	TerminationHooks(ctx context.Context, group model.Group) ([]string, error)
	// Template reads a version by its Revision. One that was deleted gives the zero Template.
	Template(ctx context.Context, revision string) (model.Template, error)
	MachineImage(ctx context.Context, id string) (*inspect.MachineImage, error)
	FreeAddresses(ctx context.Context, subnets []string) (map[string]int, error)
	RolePolicy(ctx context.Context, role, name string) ([]byte, error)
	EarlierVersions(ctx context.Context, url string) ([][]byte, error)
	Credentials(ctx context.Context) model.Credentials
	ProtectedInstances(ctx context.Context, ids []string) ([]string, error)
	// DeregistrationDelay is the longest for which a Service's load balancer keeps a node's connections.
	DeregistrationDelay(ctx context.Context) (time.Duration, error)
	// Denials returns those that it found, even with an error about others.
	Denials(ctx context.Context, needs []inspect.Need) ([]inspect.Denial, error)
}

// LaunchInspector reads what AWS can tell beforehand of an instance that is to be launched.
type LaunchInspector interface {
	OfferedZones(ctx context.Context, instanceType string) ([]string, error)
	Key(ctx context.Context, name string) (inspect.Key, error)
	VCPUs(ctx context.Context, instanceType string) (int, error)
	Quota(ctx context.Context, code string) (int, error)
	RunningInstances(ctx context.Context) (map[inspect.Purchase]int, error)
	EtcdVolumes(ctx context.Context) ([]inspect.EtcdVolume, error)
}

// MirrorInspector asks the mirrors that a cluster's spec names.
type MirrorInspector interface {
	HasFile(ctx context.Context, url string) (inspect.Presence, error)
	HasImage(ctx context.Context, reference string) (inspect.Presence, error)
}

// Inspected is an Inspector's answers, each looked up when it is first asked for.
type Inspected struct {
	Spec      func() (inspect.Spec, error)
	Published func() (inspect.Config, error)
	// Future is what kops would publish for a hop.
	Future func(model.Hop) (inspect.Config, error)
	// RenderAt is that for any version, with no plan made of it.
	RenderAt          func(model.Version) (inspect.Config, error)
	AddonsAge         func() (time.Duration, error)
	Diagnosis         func() ([]model.Finding, error)
	Backups           func(store string) (model.Backups, error)
	WantedEtcd        func(store string) (model.Version, error)
	StaticPodProblems func(model.Boot) ([]string, error)
	Misfits           func(boot model.Boot, etcd model.Version) ([]inspect.Misfit, error)

	Addresses        func() (inspect.Addresses, error)
	Pods             func() ([]model.Pod, error)
	PDBs             func() ([]model.PDB, error)
	Webhooks         func() ([]inspect.Webhook, error)
	NamespaceLabels  func() (map[string]labels.Set, error)
	Volumes          func() ([]model.Volume, error)
	Jobs             func() (map[model.Ref]*model.Job, error)
	DaemonSets       func() ([]model.DaemonSet, error)
	Deployments      func() (map[model.Ref]model.Workload, error)
	SelfHealing      func() (map[string]bool, error)
	DeploymentImages func(model.Ref) ([]string, error)
	DeprecatedAPIs   func() ([]inspect.DeprecatedAPI, error)
	HeldRollouts     func() ([]model.Ref, error)
	TryPods          func([]model.Ref) (map[model.Ref]string, error)
	TryAddons        func(manifests [][]byte) ([]inspect.Refusal, error)

	AutoScalingGroupNames func() ([]string, error)
	ProtectedInstances    func(ids []string) ([]string, error)
	DeregistrationDelay   func() (time.Duration, error)
	LaunchAttempts        func(model.Group) ([]model.LaunchAttempt, error)
	TerminationHooks      func(model.Group) ([]string, error)
	Template              func(revision string) (model.Template, error)
	// MachineImage is nil for an ID that no instance can be launched from.
	MachineImage  func(id string) (*inspect.MachineImage, error)
	FreeAddresses func(subnets []string) (map[string]int, error)
	RolePolicy    func(role, name string) ([]byte, error)
	Credentials   func() model.Credentials
	Denials       func([]inspect.Need) ([]inspect.Denial, error)

	EarlierVersions func(url string) ([][]byte, error)

	OfferedZones func(instanceType string) ([]string, error)
	// Key is the account's default for "".
	Key              func(name string) (inspect.Key, error)
	VCPUs, Quota     func(string) (int, error)
	RunningInstances func() (map[inspect.Purchase]int, error)
	EtcdVolumes      func() ([]inspect.EtcdVolume, error)

	HasFile, HasImage func(string) (inspect.Presence, error)
}

// Look binds the inspector to one assessment.
func (i Inspector) Look(ctx context.Context) Inspected {
	render := oncePerWith(ctx, i.Kops.Render)
	return Inspected{
		Spec: onceWith(ctx, i.Kops.Spec), Published: onceWith(ctx, i.Kops.Published),
		Future:   func(hop model.Hop) (inspect.Config, error) { return render(hop.Version) },
		RenderAt: render, AddonsAge: onceWith(ctx, i.Kops.AddonsAge), Diagnosis: onceWith(ctx, i.Diagnose), Backups: oncePerWith(ctx, i.Kops.Backups),
		WantedEtcd:        oncePerWith(ctx, i.Kops.WantedEtcd),
		StaticPodProblems: func(boot model.Boot) ([]string, error) { return i.Kops.StaticPodProblems(ctx, boot) },
		Misfits:           func(boot model.Boot, etcd model.Version) ([]inspect.Misfit, error) { return i.Misfits(ctx, boot, etcd) },

		Addresses: onceWith(ctx, i.Kube.Addresses),
		Pods:      onceWith(ctx, i.Kube.Pods), PDBs: onceWith(ctx, i.Kube.PDBs), Volumes: onceWith(ctx, i.Kube.Volumes),
		Webhooks: onceWith(ctx, i.Kube.Webhooks), NamespaceLabels: onceWith(ctx, i.Kube.NamespaceLabels), Jobs: onceWith(ctx, i.Kube.Jobs),
		DaemonSets: onceWith(ctx, i.Kube.DaemonSets), DeploymentImages: oncePerWith(ctx, i.Kube.DeploymentImages),
		DeprecatedAPIs: onceWith(ctx, i.Kube.DeprecatedAPIs), Deployments: onceWith(ctx, i.Kube.Deployments), SelfHealing: onceWith(ctx, i.Kube.SelfHealing),

		HeldRollouts: onceWith(ctx, i.Kube.HeldRollouts),
		TryPods:      func(pods []model.Ref) (map[model.Ref]string, error) { return i.Kube.TryPods(ctx, pods) },
		TryAddons:    func(manifests [][]byte) ([]inspect.Refusal, error) { return i.Kube.TryAddons(ctx, manifests) },

		ProtectedInstances:    func(ids []string) ([]string, error) { return i.Cloud.ProtectedInstances(ctx, ids) },
		DeregistrationDelay:   onceWith(ctx, i.Cloud.DeregistrationDelay),
		AutoScalingGroupNames: onceWith(ctx, i.Cloud.AutoScalingGroupNames),
		LaunchAttempts:        func(group model.Group) ([]model.LaunchAttempt, error) { return i.Cloud.LaunchAttempts(ctx, group) },
		TerminationHooks:      func(group model.Group) ([]string, error) { return i.Cloud.TerminationHooks(ctx, group) },
		Template:              oncePerWith(ctx, i.Cloud.Template),
		MachineImage:          oncePerWith(ctx, i.Cloud.MachineImage),
		FreeAddresses:         func(subnets []string) (map[string]int, error) { return i.Cloud.FreeAddresses(ctx, subnets) },
		RolePolicy:            func(role, name string) ([]byte, error) { return i.Cloud.RolePolicy(ctx, role, name) },
		Credentials:           func() model.Credentials { return i.Cloud.Credentials(ctx) },
		Denials:               func(needs []inspect.Need) ([]inspect.Denial, error) { return i.Cloud.Denials(ctx, needs) },

		EarlierVersions: oncePerWith(ctx, i.Cloud.EarlierVersions),

		OfferedZones: oncePerWith(ctx, i.Launch.OfferedZones), Key: oncePerWith(ctx, i.Launch.Key),
		VCPUs: oncePerWith(ctx, i.Launch.VCPUs), Quota: oncePerWith(ctx, i.Launch.Quota),
		RunningInstances: onceWith(ctx, i.Launch.RunningInstances), EtcdVolumes: onceWith(ctx, i.Launch.EtcdVolumes),

		HasFile: oncePerWith(ctx, i.Mirrors.HasFile), HasImage: oncePerWith(ctx, i.Mirrors.HasImage),
	}
}

// OncePer looks only once for each key. Those who ask meanwhile wait for that answer.
// They wait on a channel, since the virtual clock of the tests stands still for a goroutine that waits in a sync.Once.
func OncePer[Key comparable, T any](look func(Key) (T, error)) func(Key) (T, error) {
	type answer struct {
		ready chan struct{}
		value T
		err   error
	}
	var mu sync.Mutex
	answers := map[Key]*answer{}
	return func(key Key) (T, error) {
		mu.Lock()
		a, asked := answers[key]
		if !asked {
			a = &answer{ready: make(chan struct{})}
			answers[key] = a
		}
		mu.Unlock()
		if !asked {
			a.value, a.err = look(key)
			close(a.ready)
		}
		<-a.ready
		return a.value, a.err
	}
}

func oncePerWith[Key comparable, T any](ctx context.Context, look func(context.Context, Key) (T, error)) func(Key) (T, error) {
	return OncePer(func(key Key) (T, error) { return look(ctx, key) })
}

func onceWith[T any](ctx context.Context, look func(context.Context) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) { return look(ctx) })
}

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
}

// KopsInspector reads the state store, and has kops preview the future.
type KopsInspector interface {
	Spec(ctx context.Context) (inspect.Spec, error)
	Published(ctx context.Context) (inspect.Config, error)
	Render(ctx context.Context, version model.Version) (inspect.Config, error)
	// ReadRender is Render for a preview that has been rendered into dir already.
	ReadRender(ctx context.Context, version model.Version, dir string) (inspect.Config, error)
	DryRunAt(ctx context.Context, version model.Version) (model.Changes, error)
	LastBackup(ctx context.Context, store string) (time.Time, error)
	NewestBackup(ctx context.Context, store string) (string, error)
}

// KubeInspector reads the Kubernetes API.
type KubeInspector interface {
	Addresses(ctx context.Context) (inspect.Addresses, error)
	Pods(ctx context.Context) ([]model.Pod, error)
	PDBs(ctx context.Context) ([]model.PDB, error)
	Webhooks(ctx context.Context) ([]inspect.Webhook, error)
	NamespaceLabels(ctx context.Context) (map[string]labels.Set, error)
	Volumes(ctx context.Context) ([]model.Volume, error)
	DaemonSets(ctx context.Context) ([]model.DaemonSet, error)
	DeploymentImages(ctx context.Context, deployment model.Ref) ([]string, error)
	DeprecatedAPIs(ctx context.Context) ([]inspect.DeprecatedAPI, error)
}

// CloudInspector reads AWS.
type CloudInspector interface {
	AutoScalingGroupNames(ctx context.Context) ([]string, error)
	LaunchAttempts(ctx context.Context, group model.Group) ([]model.LaunchAttempt, error)
	MachineImage(ctx context.Context, id string) (*inspect.MachineImage, error)
	FreeAddresses(ctx context.Context, subnets []string) (map[string]int, error)
	RolePolicy(ctx context.Context, role, name string) ([]byte, error)
	Credentials(ctx context.Context) model.Credentials
	// Denials returns those that it found, even with an error about others.
	Denials(ctx context.Context, needs []inspect.Need) ([]inspect.Denial, error)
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
	Future     func(model.Hop) (inspect.Config, error)
	DryRunAt   func(model.Version) (model.Changes, error)
	LastBackup func(store string) (time.Time, error)

	Addresses        func() (inspect.Addresses, error)
	Pods             func() ([]model.Pod, error)
	PDBs             func() ([]model.PDB, error)
	Webhooks         func() ([]inspect.Webhook, error)
	NamespaceLabels  func() (map[string]labels.Set, error)
	Volumes          func() ([]model.Volume, error)
	DaemonSets       func() ([]model.DaemonSet, error)
	DeploymentImages func(model.Ref) ([]string, error)
	DeprecatedAPIs   func() ([]inspect.DeprecatedAPI, error)

	AutoScalingGroupNames func() ([]string, error)
	LaunchAttempts        func(model.Group) ([]model.LaunchAttempt, error)
	// MachineImage is nil for an ID that no instance can be launched from.
	MachineImage  func(id string) (*inspect.MachineImage, error)
	FreeAddresses func(subnets []string) (map[string]int, error)
	RolePolicy    func(role, name string) ([]byte, error)
	Credentials   func() model.Credentials
	Denials       func([]inspect.Need) ([]inspect.Denial, error)

	HasFile, HasImage func(string) (inspect.Presence, error)
}

// Look binds the inspector to one assessment.
func (i Inspector) Look(ctx context.Context) Inspected {
	render := oncePerWith(ctx, i.Kops.Render)
	return Inspected{
		Spec: onceWith(ctx, i.Kops.Spec), Published: onceWith(ctx, i.Kops.Published),
		Future:   func(hop model.Hop) (inspect.Config, error) { return render(hop.Version) },
		DryRunAt: oncePerWith(ctx, i.Kops.DryRunAt), LastBackup: oncePerWith(ctx, i.Kops.LastBackup),

		Addresses: onceWith(ctx, i.Kube.Addresses),
		Pods:      onceWith(ctx, i.Kube.Pods), PDBs: onceWith(ctx, i.Kube.PDBs), Volumes: onceWith(ctx, i.Kube.Volumes),
		Webhooks: onceWith(ctx, i.Kube.Webhooks), NamespaceLabels: onceWith(ctx, i.Kube.NamespaceLabels),
		DaemonSets: onceWith(ctx, i.Kube.DaemonSets), DeploymentImages: oncePerWith(ctx, i.Kube.DeploymentImages),
		DeprecatedAPIs: onceWith(ctx, i.Kube.DeprecatedAPIs),

		AutoScalingGroupNames: onceWith(ctx, i.Cloud.AutoScalingGroupNames),
		LaunchAttempts:        func(group model.Group) ([]model.LaunchAttempt, error) { return i.Cloud.LaunchAttempts(ctx, group) },
		MachineImage:          oncePerWith(ctx, i.Cloud.MachineImage),
		FreeAddresses:         func(subnets []string) (map[string]int, error) { return i.Cloud.FreeAddresses(ctx, subnets) },
		RolePolicy:            func(role, name string) ([]byte, error) { return i.Cloud.RolePolicy(ctx, role, name) },
		Credentials:           func() model.Credentials { return i.Cloud.Credentials(ctx) },
		Denials:               func(needs []inspect.Need) ([]inspect.Denial, error) { return i.Cloud.Denials(ctx, needs) },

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

package sim

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Generation is a way in which kops has supported Karpenter.
type Generation int

// The generations. The zero value is no Karpenter.
const (
	// LaunchTemplates is kops 1.33 and older: a Provisioner, and no drift.
	LaunchTemplates Generation = iota + 1
	// OwnNodeClass is kops 1.34 and 1.35: the user copies a script into an EC2NodeClass.
	OwnNodeClass
	// GeneratedPools is kops 1.36: the addon has the NodePool and the EC2NodeClass.
	GeneratedPools
)

// PoolName is the name of Karpenter's instance group, pool and class.
const PoolName = "spot"

// pool is Karpenter: it keeps a group at its size and replaces drifted nodes, within its limits and budgets.
type pool struct {
	group *group
	spec  json.RawMessage
	// class is the index of the user data that the EC2NodeClass has, and manifest is that of kops's addon.
	class    int
	manifest []byte
	acted    time.Time
}

func (w *World) addKarpenter() {
	w.addGroup(PoolName, model.Worker, 2)
	w.pool = &pool{group: w.group(PoolName), spec: []byte(`{"disruption":{"budgets":[{"nodes":"50%"}]}}`)}
	w.pool.group.Karpenter = true
	w.Knobs.KopsRelease = map[Generation]string{LaunchTemplates: "1.32.0", OwnNodeClass: "1.35.0", GeneratedPools: "1.36.2"}[w.options.Karpenter]
	switch w.options.Karpenter {
	case LaunchTemplates:
		w.pool.spec = []byte(`{"consolidation":{"enabled":true}}`)
	case GeneratedPools:
		w.pool.manifest = karpenterManifest(w.pool.group.templates[0])
		w.addons = append(w.addons, &addon{name: model.KarpenterAddon, wanted: manifestHash(w.pool.manifest), applied: manifestHash(w.pool.manifest)})
	}
}

func karpenterManifest(userData []byte) []byte {
	return append([]byte("kind: NodePool\n"), userData...)
}

func manifestHash(manifest []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(bytes.TrimSpace(manifest)))
}

// hasScript reports whether a group's user data is a file in S3, and not a launch template.
func (w *World) hasScript(g *group) bool {
	return g.Karpenter && w.options.Karpenter != LaunchTemplates
}

func (w *World) applyKarpenterAddon() {
	g := w.pool.group
	if i := slices.IndexFunc(g.templates, func(data []byte) bool { return bytes.Equal(karpenterManifest(data), w.pool.manifest) }); i >= 0 {
		w.pool.class = i
	} else if len(w.pool.manifest) > 0 {
		w.pool.class = g.addVersion(bytes.TrimPrefix(w.pool.manifest, karpenterManifest(nil)), g.image, g.machineType)
	}
}

// UpdateNodeClass copies the published script into the class, as the user must. Call it under Do.
func (w *World) UpdateNodeClass() { w.pool.class = w.pool.group.launches }

// SetPoolSpec replaces the pool's spec, as the user or a GitOps controller would. Call it under Do.
func (w *World) SetPoolSpec(spec string) { w.pool.spec = []byte(spec) }

// WantKarpenterNode gives Karpenter a reason to launch one more node. Call it under Do.
func (w *World) WantKarpenterNode() { w.pool.group.desired++ }

func (p *pool) allowsDrift() bool {
	var budgets []struct {
		Nodes   string
		Reasons []string
	}
	encoded, _ := model.Pool{Spec: p.spec}.Field("disruption.budgets")
	_ = json.Unmarshal([]byte(encoded), &budgets)
	for _, budget := range budgets {
		if budget.Nodes == "0" && (budget.Reasons == nil || slices.Contains(budget.Reasons, "Drifted")) {
			return false
		}
	}
	return true
}

// runKarpenter launches a replacement for one drifted node at a time, and removes that node once the other has joined.
func (w *World) runKarpenter() {
	g, launches := w.pool.group, w.pool.class
	if w.options.Karpenter == LaunchTemplates {
		launches = g.launches
	}
	// It acts at most once an instant, so that two looks at the same instant agree.
	if !w.apiIsUp() || !time.Now().After(w.pool.acted) {
		return
	}
	w.pool.acted = time.Now()
	live, wanted := w.live(g), g.desired
	drifted := slices.IndexFunc(live, func(i *instance) bool {
		return i.node != nil && !bytes.Equal(g.templates[i.template], g.templates[launches])
	})
	if drifted >= 0 && w.hasScript(g) && w.pool.allowsDrift() && !w.Knobs.BlockedDrain {
		if len(live) > wanted && !slices.ContainsFunc(live, func(i *instance) bool { return i.node == nil }) {
			live[drifted].terminated = w.drainLikeKarpenter(live[drifted])
			return
		}
		wanted++
	}
	if !strings.Contains(string(w.pool.spec), `"cpu":"0"`) {
		for range wanted - len(live) {
			w.launch(g, launches)
		}
	}
}

// drainLikeKarpenter evicts all that no budget protects at once, and waits for no successor.
func (w *World) drainLikeKarpenter(i *instance) (isEmpty bool) {
	if w.workloads.pods == nil {
		return true
	}
	i.node.Cordoned, isEmpty = true, true
	for _, pod := range w.pods().PodsOn(i.node.Name) {
		if pod.Evictable() && w.pods().Evict(pod.Ref()) != nil {
			isEmpty = false
		}
	}
	return isEmpty
}

func (s store) BootScript(ctx context.Context, of model.Group) ([]byte, error) {
	return look(ctx, s.Process, func(w *World) ([]byte, error) {
		if g := w.group(of.Name); w.hasScript(g) {
			return g.templates[g.launches], nil
		}
		return nil, nil
	})
}

func (s store) AddonManifest(ctx context.Context, _ model.Addon) ([]byte, error) {
	return look(ctx, s.Process, func(w *World) ([]byte, error) { return w.pool.manifest, nil })
}

func (k kube) Pools(ctx context.Context) ([]model.Pool, error) {
	return ask(ctx, k.Process, func(w *World) []model.Pool {
		switch w.options.Karpenter {
		case 0:
			return nil
		case LaunchTemplates:
			return []model.Pool{{Kind: model.Provisioner, Name: PoolName, Spec: w.pool.spec}}
		}
		return []model.Pool{{Kind: model.NodePool, Name: PoolName, Class: PoolName, Spec: w.pool.spec, Manager: w.Knobs.Manager}}
	})
}

func (k kube) NodeClasses(ctx context.Context) ([]model.NodeClass, error) {
	return ask(ctx, k.Process, func(w *World) []model.NodeClass {
		if w.options.Karpenter < OwnNodeClass {
			return nil
		}
		return []model.NodeClass{model.NewNodeClass(PoolName, w.pool.group.templates[w.pool.class], w.options.Karpenter == GeneratedPools)}
	})
}

func (k kube) SetPoolField(ctx context.Context, _ model.PoolKind, _, field, value string) error {
	if value == "" {
		value = "null"
	}
	for _, key := range slices.Backward(strings.Split(field, ".")) {
		value = fmt.Sprintf("{%q:%s}", key, value)
	}
	return k.tell(ctx, "patch pool", func(w *World) {
		patched, err := jsonpatch.MergePatch(w.pool.spec, []byte(value))
		if err != nil {
			panic(err)
		}
		w.pool.spec = patched
	})
}

func (k kube) LendBudget(ctx context.Context, budget model.LentBudget) error {
	return k.tell(ctx, "lend budget", func(w *World) { w.pods().Lend(budget) })
}

func (k kube) DeleteLentBudgets(ctx context.Context) error {
	return k.tell(ctx, "delete budgets", func(w *World) { w.pods().DeleteLent() })
}

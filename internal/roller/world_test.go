package roller_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

// world is Auto Scaling groups around podsim, cheap enough for 5,000 workers. It must live in a synctest bubble.
type world struct {
	mu   sync.Mutex
	pods *podsim.Cluster
	// boot is the time from launch to Ready, and connectionDrain the time to leave a load balancer.
	boot, connectionDrain time.Duration
	created               time.Time
	// intercept sees each call first, with the world locked. An error from it is the call's answer.
	intercept func(call string) error

	groups   []*pool
	machines map[string]*machine
	booting  []*machine

	calls    map[string]int
	breaches []string
	// extra is how many machines run beyond the groups' sizes, and cordoned how many are being drained.
	extra, mostExtra, cordoned, mostCordoned int
}

type pool struct {
	name     string
	desired  int
	settings model.RollingUpdate
	attached live.Attachments
	// zones are used in turn, unless launchIn is set.
	zones    []string
	launchIn string
	// launchHook is how long an instance stays pending after its launch.
	launchHook time.Duration
	// mayLack is how far the group may fall below its size.
	mayLack   int
	neverBoot bool

	machines             []*machine
	mostDetached, fewest int
}

type machine struct {
	live.Machine
	pool              *pool
	old, cordoned     bool
	deregistered      time.Time
	retired, finished bool
}

func newWorld(boot time.Duration, groups ...*pool) *world {
	w := &world{pods: podsim.New(), boot: boot, groups: groups, machines: map[string]*machine{}, calls: map[string]int{}}
	w.pods.SetNode(live.Node{Name: "control-plane", InstanceID: "i-control-plane", Ready: true, ServesAPI: true}, "")
	for _, g := range groups {
		g.fewest = g.desired
		w.refill(g)
	}
	for _, m := range w.machines {
		m.old = true
	}
	w.wait(time.Hour)
	return w
}

func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	w.advance()
}

func (w *world) deploy(apps ...podsim.App) {
	for _, app := range apps {
		w.pods.Deploy(app)
	}
	w.wait(time.Hour)
	w.created = time.Now()
}

func (w *world) breach(format string, args ...any) {
	w.breaches = append(w.breaches, fmt.Sprintf(format, args...))
}

func (g *pool) count(is func(*machine) bool) (n int) {
	for _, m := range g.machines {
		if is(m) {
			n++
		}
	}
	return n
}

func (m *machine) isMember() bool   { return m.Phase == live.InService }
func (m *machine) isDetached() bool { return m.Phase == live.Detached }

func (w *world) add(g *pool, zone string, phase live.Phase) *machine {
	m := &machine{pool: g, Machine: live.Machine{ID: fmt.Sprintf("i-%05d", len(w.machines)), Zone: zone, Phase: phase, Launched: time.Now()}}
	w.machines[m.ID], g.machines = m, append(g.machines, m)
	return m
}

// refill takes from the warm pool first, and otherwise launches in the zone that has the fewest members.
func (w *world) refill(g *pool) {
	for range g.desired - g.count((*machine).isMember) {
		var m *machine
		if i := slices.IndexFunc(g.machines, func(m *machine) bool { return m.Phase == live.Warm }); i >= 0 {
			m = g.machines[i]
			m.Phase, m.Launched = live.InService, time.Now()
		} else {
			m = w.add(g, cmp.Or(g.launchIn, g.emptiestZone()), live.InService)
		}
		if !g.neverBoot {
			w.booting = append(w.booting, m)
		}
	}
}

func (g *pool) emptiestZone() string {
	if len(g.zones) == 0 {
		return "a"
	}
	size := func(zone string) int { return g.count(func(m *machine) bool { return m.isMember() && m.Zone == zone }) }
	return slices.MinFunc(g.zones, func(a, b string) int { return cmp.Compare(size(a), size(b)) })
}

func (w *world) advance() {
	w.pods.Advance()
	for len(w.booting) > 0 && time.Since(w.booting[0].Launched) >= w.boot {
		if m := w.booting[0]; !m.finished {
			w.pods.SetNode(live.Node{Name: m.ID, InstanceID: m.ID, Ready: true}, m.Zone)
		}
		w.booting = w.booting[1:]
	}
}

// lose ends a machine, with no questions asked.
func (w *world) lose(m *machine) {
	if m.finished {
		return
	}
	if m.isDetached() {
		w.extra--
	}
	if m.cordoned {
		w.cordoned--
	}
	m.finished = true
	m.pool.machines = slices.DeleteFunc(m.pool.machines, func(other *machine) bool { return other == m })
	w.pods.RemoveNode(m.ID)
	w.refill(m.pool)
}

func (w *world) call(ctx context.Context, name string, do func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	w.calls[name]++
	if w.intercept != nil {
		if err := w.intercept(name); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return do()
}

// at disturbs the world just ahead of the nth call of a name.
func (w *world) at(name string, n int, disturb func()) {
	w.intercept = func(call string) error {
		if call == name && w.calls[name] == n {
			disturb()
		}
		return nil
	}
}

func (w *world) old() (ids []string) {
	for _, g := range w.groups {
		ids = append(ids, g.old()...)
	}
	return ids
}

func (g *pool) old() (ids []string) {
	for _, m := range g.machines {
		if m.old {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// roll is one process's attempt, which knows nothing of any before it.
func (w *world) roll(ctx context.Context, budget int) (took time.Duration, err error) {
	config := roller.Config{
		Doing: func(string) {}, Stopped: func() error { return nil },
		Cloud: w, Kube: w, Journal: w, Log: zap.NewNop(), Budget: budget, Servers: 1, Since: w.created,
		ReadyTimeout: 15 * time.Minute, DrainTimeout: 15 * time.Minute,
		Check: func(ctx context.Context) error { return w.call(ctx, "check", func() error { return nil }) },
	}
	for _, g := range w.groups {
		limits, err := roller.LimitsFor(g.desired, g.settings, g.attached)
		if err != nil {
			return 0, err
		}
		config.Groups = append(config.Groups, roller.Group{Group: model.Group{Name: g.name}, Limits: limits, Attachments: g.attached, Stale: g.old()})
	}
	// A roll that makes no progress must fail the test, and not spin in virtual time.
	ctx, cancel := context.WithTimeout(ctx, 6*time.Hour)
	defer cancel()
	began := time.Now()
	err = roller.Run(ctx, config)
	return time.Since(began), err
}

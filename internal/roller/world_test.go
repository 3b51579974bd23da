package roller_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// world is Auto Scaling groups around podsim, cheap enough for 5,000 workers. It must live in a synctest bubble.
type world struct {
	mu   sync.Mutex
	pods *podsim.Cluster
	// boot is the time from launch to Ready, and connectionDrain the time to leave a load balancer.
	boot, connectionDrain time.Duration
	// intercept sees each call first, with the world locked. An error from it is the call's answer.
	intercept func(call string) error

	// serviceDrain, if it is set, puts every node behind a Service's load balancer, which takes that long to let one go.
	serviceDrain time.Duration
	// registration is how long a load balancer's first health checks take.
	registration time.Duration
	// options are the user's flags, and wantsCanaries is set until those have passed.
	options       state.Options
	wantsCanaries bool
	hookTime      time.Duration
	baseline      map[string]int
	waived        []string
	operator      roller.Operator
	losses        []state.Loss
	grown         []state.Growth
	activity      string
	// afterRoll is called between a roll and its verification.
	afterRoll func()
	// beforeEviction, if it is set, may take its time while other calls go on.
	beforeEviction func()
	// lacksTag, if it is set, tells the detached instances whose tag EC2 does not show for the moment.
	lacksTag func(*machine) bool
	// history has each detach, cordon and termination, as "VERB GROUP ID".
	history []string
	events  []roller.Event

	groups   []*pool
	machines map[string]*machine
	booting  []*machine

	calls    map[string]int
	breaches []string
	// extra is how many machines run beyond the groups' sizes, and cordoned how many are being drained.
	extra, mostExtra, cordoned, mostCordoned int
}

type pool struct {
	name      string
	desired   int
	settings  model.RollingUpdate
	balancers model.LoadBalancers
	hooks     []string
	image     string
	// zones are used in turn, unless launchIn is set.
	zones    []string
	launchIn string
	// launchHook is how long an instance stays pending after its launch.
	launchHook time.Duration
	// mayLack is how far the group may fall below its size.
	mayLack               int
	neverBoot, noCapacity bool
	// failsHealthChecks is for its new machines.
	failsHealthChecks bool

	machines                            []*machine
	mostDetached, fewest, fewestTargets int
}

type machine struct {
	model.Instance
	pool          *pool
	old, cordoned bool
	deregistered  time.Time
	cordonedAt    time.Time
	finished      bool
}

func newWorld(boot time.Duration, groups ...*pool) *world {
	w := &world{pods: podsim.New(), boot: boot, groups: groups, machines: map[string]*machine{}, calls: map[string]int{}}
	w.options, w.afterRoll = upgrade.DefaultOptions(), func() {}
	w.pods.SetNode(model.Node{Name: "control-plane", InstanceID: "i-control-plane", Ready: true, ServesAPI: true}, "")
	for _, g := range groups {
		g.fewest, g.fewestTargets = g.desired, g.desired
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

func (m *machine) isMember() bool   { return m.State == model.InService }
func (m *machine) isDetached() bool { return m.State == model.Detached }

func (w *world) add(g *pool, zone string, lifecycle model.InstanceState) *machine {
	m := &machine{pool: g, Instance: model.Instance{ID: fmt.Sprintf("i-%05d", len(w.machines)), Zone: zone, State: lifecycle, LaunchedAt: time.Now()}}
	w.machines[m.ID], g.machines = m, append(g.machines, m)
	return m
}

// refill takes from the warm pool first, and otherwise launches in the zone that has the fewest members.
func (w *world) refill(g *pool) {
	for range g.desired - g.count((*machine).isMember) {
		var m *machine
		if i := slices.IndexFunc(g.machines, func(m *machine) bool { return m.State == model.Warmed }); i >= 0 {
			m = g.machines[i]
			m.State, m.LaunchedAt = model.InService, time.Now()
		} else if g.noCapacity {
			return
		} else {
			m = w.add(g, cmp.Or(g.launchIn, g.emptiestZone()), model.InService)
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
	for len(w.booting) > 0 && time.Since(w.booting[0].LaunchedAt) >= w.boot {
		if m := w.booting[0]; !m.finished {
			w.pods.SetNode(model.Node{Name: m.ID, InstanceID: m.ID, Kubelet: version, Ready: true, Labels: labels.Set{"group": m.pool.name}}, m.Zone)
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

// roll is one process's attempt, which knows nothing of any before it but the journal. With 0 in flight it is auto.
func (w *world) roll(ctx context.Context, inFlight int) (took time.Duration, err error) {
	// A roll that makes no progress must fail the test, and not spin in virtual time.
	ctx, cancel := context.WithTimeout(ctx, 12*time.Hour)
	defer cancel()
	c := clients{world: w, snapshot: snapshot.New(func() snapshot.Source { return source{w, w.pods.Watch()} })}
	engine := &roller.Engine{
		Cloud: c, Kube: c, Run: c, Reader: snapshot.Reader{Store: c, Cloud: c, Nodes: c.Nodes}, Quorum: &quorum.Gate{},
		Version: version, Options: w.options, Waived: w.waived, Sizes: c, Operator: w.operator, Hold: workloads.Hold,
		Consent: eviction.Consent{Skipped: w.options.SkipChecks, EndsJobs: w.options.JobTimeoutIsGiven},
	}
	if inFlight > 0 {
		engine.Options.Parallel = strconv.Itoa(inFlight)
	}
	for _, g := range w.groups {
		engine.Cluster.Groups = append(engine.Cluster.Groups, model.Group{Name: g.name, Role: model.Worker, RollingUpdate: g.settings})
	}
	began := time.Now()
	view, err := engine.View(ctx)
	if err == nil {
		err = engine.RollNodes(ctx, view)
	}
	if err == nil {
		w.afterRoll()
		err = engine.Verify(ctx, false)
	}
	return time.Since(began), err
}

// did returns the groups or, with ids set, the instances to which the history has a verb done, in order.
func (w *world) did(verb string, ids bool) (names []string) {
	for _, line := range w.history {
		if words := strings.Fields(line); words[0] == verb && ids {
			names = append(names, words[2])
		} else if words[0] == verb {
			names = append(names, words[1])
		}
	}
	return names
}

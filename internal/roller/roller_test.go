package roller_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

const boot = time.Minute

var (
	daemon = podsim.App{Name: "logs", Kind: model.KindDaemonSet, Startup: 20 * time.Second}
	db     = podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 3, Startup: 40 * time.Second, Grace: 5 * time.Second}
	web    = podsim.App{Name: "web", Replicas: 12, MaxUnavailable: 3, Startup: 15 * time.Second, Grace: 5 * time.Second}
	shop   = podsim.App{Name: "shop", Replicas: 8, MinAvailable: 6, Startup: 15 * time.Second, Grace: 5 * time.Second}

	targetGroup, classic = model.LoadBalancers{TargetGroups: []string{"arn"}}, model.LoadBalancers{Classic: []string{"web"}}
)

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// requireSafe holds however a roll ends.
func (w *world) requireSafe(t require.TestingT, budget int) {
	require.Empty(t, w.breaches)
	require.Empty(t, w.pods.Breaches)
	if budget == 0 {
		for _, g := range w.groups {
			budget += g.desired
		}
		budget = max(1, budget/4)
	}
	require.LessOrEqual(t, w.mostExtra, budget, "extra machines")
	require.LessOrEqual(t, w.mostCordoned, budget, "drains at once")
}

func (w *world) requireRolled(t require.TestingT, budget int) {
	w.requireSafe(t, budget)
	require.Empty(t, w.old())
	require.Zero(t, w.pods.Pending())
	for _, g := range w.groups {
		require.Len(t, g.machines, g.desired, g.name)
		require.GreaterOrEqual(t, g.fewest, g.desired-g.mayLack, "the capacity of %s", g.name)
	}
}

func (w *world) mustRoll(t *testing.T, budget int) time.Duration {
	t.Helper()
	took, err := w.roll(t.Context(), budget)
	require.NoError(t, err)
	w.requireRolled(t, budget)
	return took
}

func twoGroups(apps ...podsim.App) *world {
	w := newWorld(boot, &pool{name: "a", desired: 4}, &pool{name: "b", desired: 4})
	w.deploy(apps...)
	return w
}

func TestRoll(t *testing.T) {
	inBubble(t, "uses its whole budget across groups, and moves each pod once", func(t *testing.T) {
		w := twoGroups(daemon, db, web, shop)
		w.mustRoll(t, 4)
		require.Equal(t, 4, w.mostExtra)
		require.Equal(t, []int{2, 2}, []int{w.groups[0].mostDetached, w.groups[1].mostDetached})
		require.Greater(t, w.mostCordoned, 1)
		require.Equal(t, db.Replicas+web.Replicas+shop.Replicas, w.pods.Evictions)
		require.Zero(t, w.pods.Refusals, "no budget was contended")
		require.LessOrEqual(t, w.calls["journal"], 3*8)
	})

	inBubble(t, "chooses nodes that do not share a StatefulSet", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 8})
		w.deploy(podsim.App{Name: "db", Kind: model.KindStatefulSet, Replicas: 5})
		w.at("cordon", 1, func() {
			replicas := 0
			for _, m := range w.groups[0].machines {
				if m.isDetached() {
					replicas += len(w.pods.PodsOn(m.ID))
				}
			}
			require.Equal(t, 1, replicas)
		})
		w.mustRoll(t, 4)
	})

	inBubble(t, "does not spend a drain's timeout queueing behind other drains", func(t *testing.T) {
		w := twoGroups(podsim.App{Name: "slow", Replicas: 8, MinAvailable: 7, Startup: 6 * time.Minute})
		w.mustRoll(t, 8)
	})

	inBubble(t, "takes the replicas of an operator's workload one at a time", func(t *testing.T) {
		twoGroups(podsim.App{Name: "kafka", Kind: "StrimziPodSet", Replicas: 8, Startup: time.Minute}).mustRoll(t, 8)
	})

	inBubble(t, "is not held up by what was broken before", func(t *testing.T) {
		brokenDB, brokenDaemon := db, daemon
		brokenDB.Broken, brokenDaemon.Broken = 1, 1
		twoGroups(brokenDB, brokenDaemon).mustRoll(t, 2)
	})

	inBubble(t, "steps around nodes that vanish and groups that are resized", func(t *testing.T) {
		w := twoGroups(daemon, db, web, shop)
		w.at("evict", 2, func() {
			w.lose(w.groups[0].machines[3])
			w.lose(w.groups[0].machines[0])
			w.groups[1].desired++
			w.refill(w.groups[1])
			w.groups[1].mayLack = 1
		})
		w.mustRoll(t, 2)
	})

	inBubble(t, "terminates an old instance whose Node is gone", func(t *testing.T) {
		w := twoGroups(web)
		w.pods.RemoveNode(w.groups[0].machines[3].ID)
		w.mustRoll(t, 1)
		require.Equal(t, 3, w.calls["nodes"], "the API server was asked at the start, to confirm, and in one breath with the termination")
	})

	inBubble(t, "sees that a node is empty though that round failed", func(t *testing.T) {
		w := oneGroup(2, podsim.App{Name: "slow", Replicas: 1, Grace: 90 * time.Second, Pod: on("i-00000")})
		w.intercept = func(call string) error {
			if call == "check" && len(w.pods.PodsOn("i-00000")) > 0 && w.pods.Evictions > 0 {
				return fault.Transient(errors.New("rate exceeded"))
			}
			// One more fails, in the round that brings the news.
			if call == "check" && w.pods.Evictions > 0 {
				w.intercept = nil
				return fault.Transient(errors.New("rate exceeded"))
			}
			return nil
		}
		w.mustRoll(t, 1)
	})

	inBubble(t, "backs off while AWS throttles", func(t *testing.T) {
		w := twoGroups(web)
		until := time.Now().Add(3 * time.Minute)
		w.intercept = func(call string) error {
			if call == "detach" && time.Now().Before(until) {
				return fault.Transient(errors.New("rate exceeded"))
			}
			return nil
		}
		w.mustRoll(t, 1)
		require.Less(t, w.calls["detach"], 8+12)
	})
}

func TestGroups(t *testing.T) {
	number := func(text string) *intstr.IntOrString { return new(intstr.Parse(text)) }
	roll := func(t *testing.T, g *pool, prepare func(*world)) *world {
		g.name, g.desired = "a", 8
		w := newWorld(boot, g)
		w.connectionDrain = 5 * time.Minute
		if w.deploy(daemon, web); prepare != nil {
			prepare(w)
		}
		w.mustRoll(t, 8)
		return w
	}

	inBubble(t, "maxSurge caps a group", func(t *testing.T) {
		require.Equal(t, 3, roll(t, &pool{settings: model.RollingUpdate{MaxSurge: number("30%")}}, nil).mostExtra)
	})

	inBubble(t, "maxSurge 0 launches nothing extra", func(t *testing.T) {
		w := roll(t, &pool{mayLack: 2, settings: model.RollingUpdate{MaxSurge: number("0"), MaxUnavailable: number("2")}}, nil)
		require.Zero(t, w.mostExtra)
		require.Equal(t, 6, w.groups[0].fewest)
	})

	inBubble(t, "a termination hook sees every instance, also the one that surges", func(t *testing.T) {
		w := roll(t, &pool{hooks: []string{"flush"}}, nil)
		require.Equal(t, []int{8, 0}, []int{w.calls["terminate in group"], w.calls["terminate"]})
		require.Empty(t, w.grown)
	})

	inBubble(t, "a replacement counts once its load balancer uses it", func(t *testing.T) {
		roll(t, &pool{balancers: targetGroup}, func(w *world) { w.registration = 3 * time.Minute })
	})

	inBubble(t, "a classic load balancer is left in place too", func(t *testing.T) {
		roll(t, &pool{mayLack: 1, balancers: classic, settings: model.RollingUpdate{MaxSurge: number("0")}}, nil)
	})

	inBubble(t, "a launch hook is waited out", func(t *testing.T) { roll(t, &pool{launchHook: 5 * time.Minute}, nil) })

	inBubble(t, "target groups drain first, and keep three quarters of their targets", func(t *testing.T) {
		require.Equal(t, 2, roll(t, &pool{balancers: targetGroup}, nil).mostExtra)
	})

	inBubble(t, "classic load balancers drain first", func(t *testing.T) {
		roll(t, &pool{balancers: classic}, nil)
	})

	inBubble(t, "a stale warm instance never becomes a replacement", func(t *testing.T) {
		var warm *machine
		roll(t, &pool{}, func(w *world) {
			warm = w.add(w.groups[0], "a", model.Warmed)
			warm.old = true
		})
		require.Equal(t, model.Warmed, warm.State)
	})
}

func TestZonalVolumes(t *testing.T) {
	zonal := db
	zonal.Zonal = true

	inBubble(t, "never leave a pod without a node", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 3, zones: []string{"a", "b", "c"}})
		w.deploy(zonal)
		w.intercept = func(string) error {
			require.Zero(t, w.pods.Pending())
			return nil
		}
		w.mustRoll(t, 2)
	})

	inBubble(t, "can move to another group's node in their zone", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1, zones: []string{"a"}}, &pool{name: "b", desired: 1, zones: []string{"a"}})
		w.deploy(zonal)
		w.groups[0].launchIn = "b"
		w.mustRoll(t, 1)
	})

	inBubble(t, "stop the roll if the replacement is in another zone", func(t *testing.T) {
		w := newWorld(boot, &pool{name: "a", desired: 1, zones: []string{"a"}})
		w.deploy(zonal)
		w.groups[0].launchIn = "b"
		_, err := w.roll(t.Context(), 1)
		require.ErrorContains(t, err, "no other node would take its pod default/db-0")
		require.Zero(t, w.calls["cordon"])
	})
}

func TestFailures(t *testing.T) {
	// One replacement is left half done, and the others get its share.
	const setAside = 1

	inBubble(t, "a replacement that never joins costs no node", func(t *testing.T) {
		w := twoGroups(web)
		w.groups[0].neverBoot = true
		_, err := w.roll(t.Context(), 2)
		require.Regexp(t, `waiting 15m0s for replacements in a: i-\d+ of a has no Node`, err)
		require.Len(t, w.groups[0].old(), 4)
		require.Empty(t, w.groups[1].old())
		w.requireSafe(t, 2+setAside)
	})

	inBubble(t, "a budget that never allows it fails the roll", func(t *testing.T) {
		w := twoGroups(podsim.App{Name: "single", Replicas: 1, MinAvailable: 1})
		_, err := w.roll(t.Context(), 2)
		require.ErrorContains(t, err, "the PodDisruptionBudget default/single allows no disruption")
		require.Zero(t, w.pods.Evictions)
		w.requireSafe(t, 2+setAside)
	})

	inBubble(t, "a StatefulSet that does not come back loses no more, even to a new process", func(t *testing.T) {
		stuck := db
		stuck.Startup = 24 * time.Hour
		w := twoGroups(stuck)
		w.wait(stuck.Startup)
		for range 2 {
			_, err := w.roll(t.Context(), 3)
			require.ErrorContains(t, err, "StatefulSet default/db")
			require.Equal(t, 2, w.pods.Ready("db"))
			require.Equal(t, 2, w.pods.Fewest("db"))
		}
	})

	inBubble(t, "the first one starts nothing new, and lets the drains finish", func(t *testing.T) {
		w := twoGroups(podsim.App{Name: "slow", Replicas: 16, MaxUnavailable: 16, Grace: 5 * time.Minute})
		w.intercept = func(call string) error {
			if call == "check" && w.cordoned > 0 {
				return errors.New("someone else changed the cluster")
			}
			return nil
		}
		_, err := w.roll(t.Context(), 3)
		require.EqualError(t, err, "someone else changed the cluster")
		require.Equal(t, 3, w.calls["cordon"])
		require.Len(t, w.old(), 5)
		require.Zero(t, w.extra)
	})

	inBubble(t, "a refused eviction request ends only its own drain", func(t *testing.T) {
		w := twoGroups(podsim.App{Name: "wide", Replicas: 8, MaxUnavailable: 8})
		w.intercept = func(call string) error {
			if call == "evict" && w.calls[call] == 1 {
				return errors.New("forbidden")
			}
			return nil
		}
		_, err := w.roll(t.Context(), 2)
		require.EqualError(t, err, "forbidden")
		require.Len(t, w.old(), 7)
	})

	inBubble(t, "an unhealthy control plane holds everything back", func(t *testing.T) {
		w := twoGroups(web)
		w.at("detach", 1, func() { w.editNode("control-plane", func(node *model.Node) { node.Ready = false }) })
		_, err := w.roll(t.Context(), 2)
		require.ErrorContains(t, err, "control-plane node control-plane is not Ready")
		require.Zero(t, w.calls["cordon"])
	})

	inBubble(t, "so does a critical pod that is not ready", func(t *testing.T) {
		w := twoGroups(podsim.App{Name: "dns", Replicas: 2, Broken: 1, Pod: model.Pod{Critical: true}})
		_, err := w.roll(t.Context(), 2)
		require.ErrorContains(t, err, "critical pod default/dns-")
		require.Zero(t, w.calls["journal"])
	})

	inBubble(t, "nothing changes without a journal write", func(t *testing.T) {
		w := twoGroups(web)
		w.intercept = func(call string) error {
			if call == "journal" {
				return errors.New("lost the lease")
			}
			return nil
		}
		_, err := w.roll(t.Context(), 2)
		require.EqualError(t, err, "lost the lease")
		require.Zero(t, w.calls["detach"]+w.calls["taint"])
	})
}

// Random clusters are rolled by processes that are killed, and whose calls fail, at random.
func TestRandomRolls(t *testing.T) {
	for seed := range uint64(150) {
		inBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			w := randomWorld(random)
			budget, troubles := random.IntN(9), 10
			for done := false; !done; {
				ctx, kill := context.WithCancel(t.Context())
				w.intercept = func(call string) error {
					if troubles == 0 || call == "next" || random.IntN(12) != 0 {
						return nil
					}
					if troubles--; random.IntN(2) == 0 {
						kill()
					}
					return fault.Transient(errors.New("connection reset"))
				}
				_, err := w.roll(ctx, budget)
				// The step machine retries a retryable error.
				done = ctx.Err() == nil && !fault.IsTransient(err)
				if done {
					require.NoError(t, err)
				}
				kill()
			}
			w.requireRolled(t, budget)
		})
	}
}

func randomWorld(random *rand.Rand) *world {
	seconds := func(most int) time.Duration { return time.Duration(random.IntN(most)) * time.Second }
	groups := []*pool{{name: "plain", desired: 2 + random.IntN(5), zones: []string{"a", "b"}}}
	for i := range random.IntN(4) {
		g := &pool{name: fmt.Sprint("g", i), desired: 1 + random.IntN(5), launchHook: seconds(90)}
		switch random.IntN(5) {
		case 0:
			g.hooks = []string{"flush"}
		case 1:
			g.balancers = targetGroup
		case 2:
			g.balancers = classic
		case 3:
			g.settings.MaxSurge, g.mayLack = new(intstr.FromInt32(0)), 1
		}
		groups = append(groups, g)
	}
	w := newWorld(boot, groups...)
	w.connectionDrain = seconds(60)
	apps := []podsim.App{daemon}
	for i := range 1 + random.IntN(5) {
		app := podsim.App{Name: fmt.Sprint("app", i), Replicas: 2 + random.IntN(7), Startup: seconds(40), Grace: seconds(20)}
		switch random.IntN(3) {
		case 0:
			app.Kind, app.Zonal = model.KindStatefulSet, true
		case 1:
			app.MinAvailable = 1 + random.IntN(app.Replicas-1)
		case 2:
			app.MaxUnavailable = 1 + random.IntN(3)
		}
		apps = append(apps, app)
	}
	w.deploy(apps...)
	return w
}

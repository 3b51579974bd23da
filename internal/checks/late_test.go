package checks

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func withArgo(healing map[string]bool) func(*cluster) {
	return func(c *cluster) {
		manager := model.Manager{Name: "Argo CD", Application: "infra", Suspend: "argocd app set infra --sync-policy none"}
		c.autoscalers, c.selfHealing = []model.Autoscaler{{Kind: model.ClusterAutoscaler, Namespace: "scaling", Name: "aws", Replicas: 1, Manager: manager}}, healing
	}
}

func withLeavingWorker(c *cluster) {
	c.workers().Instances, c.workers().Terminating = c.workers().Instances[1:], []string{"nodes-0"}
	c.pods = append(c.pods, model.Pod{Namespace: "kube-system", Name: "cni-x", Node: "nodes-0", Controller: "DaemonSet"})
	c.failures = []model.Failure{{Name: "kube-system/cni-x"}}
}

func withUnreadyAddonPod(c *cluster) {
	c.failures = []model.Failure{{Type: "Pod", Name: "kube-system/kops-channels-i-1", Message: "it is not ready"}}
}

var lateScenarios = []scenario{
	{"addons-applied", "never recorded", Fail, func(c *cluster) { c.applied = nil }, "coredns", "--skip-check addons-applied"},
	{"addons-applied", "behind for an hour", Fail, func(c *cluster) { c.applied[0].Hash, c.addonsAge = "old", time.Hour }, "coredns", ""},
	{"addons-applied", "behind because of the run", Warn, func(c *cluster) { c.applied, c.underway = nil, true }, "coredns", "waits"},
	{"addons-applied", "kops-channels is not ready", Fail, withUnreadyAddonPod, "spec.addons", "kubectl logs -n kube-system kops-channels-i-1"},
	{"cluster-validates", "only kops-channels is not ready", Pass, withUnreadyAddonPod, "", ""},
	{"autoscaler-managers", "self-heal", Fail, withArgo(map[string]bool{"infra": true}), "self-heal on", "argocd app set infra"},
	{"autoscaler-managers", "no self-heal", Pass, withArgo(map[string]bool{"infra": false}), "", ""},
	{"autoscaler-managers", "an application elsewhere", Warn, withArgo(nil), "may undo", ""},
	{"autoscaler-managers", "no pause", Pass, func(c *cluster) {
		withArgo(map[string]bool{"infra": true})(c)
		c.options.PauseAutoscalers = state.PauseNever
	}, "", ""},
	{"cluster-validates", "a worker launched during the plan", Warn, func(c *cluster) {
		c.laterGroups, c.failures = slices.Clone(c.groups), []model.Failure{{Name: "i-new"}}
		c.laterGroups[3].Instances = []model.Instance{{ID: "i-new", LaunchedAt: time.Now()}}
	}, "joining", ""},
	{"cluster-validates", "a worker in its termination hook", Warn, withLeavingWorker, "leaving", ""},
	{"groups-match", "a worker in its termination hook", Pass, withLeavingWorker, "", ""},
	{"etcd-members", "one is down, and the run will wait", Warn, func(c *cluster) { c.etcdPods[1].Ready, c.underway = false, true }, "control-plane-b", "waits"},
	{"karpenter", "kops 1.36 must pause it", Fail, withGeneratedPools("1.36.2"), "must be paused", "--pause-autoscalers auto"},
	{"karpenter", "kops 1.37 need not", Pass, withGeneratedPools("1.37.0"), "", ""},
}

func withGeneratedPools(kops string) func(*cluster) {
	return func(c *cluster) {
		c.kops, c.Karpenter, c.Groups[3].Karpenter, c.options.PauseAutoscalers = v(kops), true, true, state.PauseNever
	}
}

// stop is one way in which a step after preflight ends a run.
type stop struct {
	// foundBy has the scenarios, as "check/name", in which preflight blocks what can be known of it.
	foundBy []string
	// otherwise says what is left that cannot be known.
	otherwise string
}

const (
	later    = "it happens during the run"
	ownFault = "kops, AWS or the journal would have to contradict themselves"
)

// stops is by the text that begins each fault, or that names each wait. A key may be the start of several.
var stops = map[string]stop{
	"the whole cluster to be as":           {[]string{"groups-match/a Node with no group", "pinned-versions/the API server", "groups-roll/draining is off"}, later},
	"every API server to be at":            {[]string{"admission-plugins/enabled", "feature-gates/removed in 1.37", "removed-names/an API version"}, "a setting that no table knows"},
	"the cluster to validate":              {[]string{"cluster-validates/a broken pod", "addons-applied/kops-channels is not ready"}, later},
	"the addons that mark every node":      {nil, "the run goes on without them"},
	"kops's addons to be applied":          {[]string{"addons-applied/never recorded"}, "whether a new manifest works"},
	"nodes keep becoming outdated":         {nil, later},
	"nodes of %s are outdated again":       {nil, later},
	"part of the run is not published":     {nil, ownFault},
	"lifecycle hooks":                      {nil, "how long a hook takes"},
	"%s: %s%s":                             {[]string{"service-range/a default that changed", "addon-images/on arm64", "webhooks/pods, with no endpoint"}, "a diagnosis of what new nodes do"},
	"paused, since":                        {nil, "the user has asked for it"},
	"the current drains, before the pause": {nil, "it has no timeout"},
	"your gates":                           {[]string{"gates/down"}, "when a gate closes"},
	" asked for a pause":                   {nil, "the user has asked for it"},
	"a gate has been closed":               {[]string{"gates/down"}, "when a gate closes"},
	"the workloads":                        {[]string{"pod-placement/a label that goes"}, "whether a successor works"},
	"your hook":                            {nil, "what the user's command does"},
	"the bake":                             {[]string{"vcpu-quota/no room for one worker"}, "whether AWS has capacity at that moment"},
	"the %s failed":                        {nil, "what the user's command does"},
	"kops reported success":                {nil, ownFault},
	"kops did not keep":                    {nil, ownFault},
	"kops left a NodePool out":             {nil, ownFault},
	"%w, and this run cannot prove that the lock is its own": {nil, later},
	"someone else changed the cluster":                       {nil, later},
	"your pipeline":                                          {nil, "the plan announces it: it is the user's turn"},
	"%s for %s is rendered":                                  {nil, "the plan announces it: it is the user's turn"},
	"Karpenter's new nodes could not boot":                   {nil, "the plan announces it: it is the user's turn"},
	"Karpenter's node classes":                               {[]string{"addons-applied/behind for an hour"}, later},
	"the instance group %s has never been applied":           {[]string{"groups-match/a group with no ASG"}, ""},
	"the Auto Scaling group of %s is gone":                   {[]string{"groups-match/a group with no ASG"}, later},
	"a healthy node of each new group":                       {nil, "only its first node can tell"},
	"an image is no longer the one in the saved plan":        {nil, later},
	"kops's Karpenter addon has never been":                  {nil, "the preview makes the same call, before the first change"},
	"this update gives Karpenter's nodes":                    {[]string{"karpenter/kops 1.36 must pause it"}, ""},
	"the AWS credentials expire":                             {[]string{"aws-credentials/minutes left"}, "how long the run takes, of which that check warns"},
	"%s was refused":                                         {[]string{"planned-changes/a deletion"}, later},
	"%s keeps undoing the pause":                             {[]string{"autoscaler-managers/self-heal"}, "a manager outside the cluster, of which that check warns"},
	"the autoscalers to stop":                                {[]string{"stuck-pods/a finalizer"}, later},
	"cluster-autoscaler to finish removing":                  {nil, "it never stops a run"},
	"this release cannot undo":                               {nil, ownFault},
	"still failing after":                                    {[]string{"aws-permissions/a denial", "api-access/no route"}, "an outage"},
	"%s of %s can never join":                                {[]string{"config-hashes/one byte changed"}, later},
	"a replacement in %s could not boot":                     {[]string{"config-hashes/one byte changed"}, later},
	"the limit of %d replacements":                           {nil, "it counts the nodes that were set aside"},
	"--parallel: ":                                           {nil, "the flag is refused as it is read"},
	"a healthy cluster":                                      {[]string{"cluster-validates/a broken pod"}, later},
	"a healthy control plane": {[]string{
		"etcd-members/one is down", "etcd-volumes/two", "etcd-version/the manifest lacks it", "instance-launch/a type that the zone lacks",
		"instance-launch/a disabled key", "instance-launch/user data over it", "trust-settings/another issuer",
	}, "whether AWS has capacity at that moment"},
	"the other etcd members before terminating": {[]string{"etcd-members/one is down"}, later},
	"the canaries":                         {[]string{"node-os/cgroup v1", "mirror-files/one is missing", "iam-permissions/one is lost"}, "whether a new node works"},
	"everything is done except the groups": {nil, "the plan announces it: it is the user's turn"},
	"what the nodes booted before":         {nil, "a rollback reads that before its plan"},
	"an old instance to be back":           {[]string{"suspended-processes/in AWS"}, "how long AWS takes"},
	"the interval":                         {nil, "it has no timeout"},
	"Karpenter to replace its nodes":       {[]string{"karpenter/a static pool at its limit"}, "whether Karpenter can launch and drain"},
	// These are of a control plane that goes back.
	"every worker to be at":                    {[]string{"version-path/a worker would stay newer"}, "how long a hook keeps a node"},
	"%s is newer than %s":                      {[]string{"version-path/a worker would stay newer"}, later},
	"the checks":                               {[]string{"objects-accepted/a field would be lost"}, later},
	"the only control-plane node":              {nil, "whether the API goes away meanwhile"},
	"the older controller manager's revisions": {nil, "whether that controller manager works"},
	"a control-plane node can boot %s now":     {nil, "it refuses an abort, and stops no run"},
	// These set a node or a group aside.
	"replacements in": {[]string{"vcpu-quota/no room for one worker", "subnet-room/full", "suspended-processes/in AWS"}, "whether AWS has capacity at that moment"},
	"after %s it still runs": {[]string{
		"disruption-budgets/all pods crash", "stuck-pods/a finalizer", "pod-placement/a label that goes", "grace-periods/under kops",
	}, "whether a successor turns ready"},
	"after %s %s":                                  {[]string{"webhooks/evictions, with no endpoint"}, "whether a webhook at a URL answers"},
	"no other node would take its pod":             {[]string{"pod-placement/a label that goes"}, "the zone in which AWS launches"},
	"it runs %s, and %s":                           {[]string{"disruption-budgets/all must stay"}, later},
	"it has not left its load balancers":           {nil, "how long AWS takes"},
	"its rollingUpdate.drainAndTerminate is false": {[]string{"groups-roll/draining is off"}, ""},
}

// stopSites finds the first text of each call that ends a run, waits with a timeout or sets something aside, and of each gate.
func stopSites(t *testing.T) (texts []string) {
	calls := regexp.MustCompile(`^(fault\.New|fmt\.Errorf|gaveUp|\w+(\.Session)?\.(Wait|await|setNodeAside|setGroupAside))$`)
	naming := map[string][]string{"../roller": {"what", "Reason"}, "../drain": {"Reason"}}
	// These only pass another stop's text on.
	passesOn := []string{"%w", "%s", "%w; %s", "; ", "%s: %w", "stopped, since %s", "diagnosing the cluster: %w"}
	note := func(node ast.Node) {
		first := ""
		ast.Inspect(node, func(node ast.Node) bool {
			if literal, ok := node.(*ast.BasicLit); ok && first == "" && literal.Kind == token.STRING {
				first, _ = strconv.Unquote(literal.Value)
			}
			_, isFunction := node.(*ast.FuncLit)
			return !isFunction
		})
		if first != "" && !slices.Contains(passesOn, first) {
			texts = append(texts, first)
		}
	}
	for _, dir := range []string{"../../steps", "../publish", "../roller", "../drain", "../quorum", "../autoscalers"} {
		files, err := filepath.Glob(dir + "/*.go")
		require.NoError(t, err)
		for _, name := range model.Where(files, func(name string) bool { return !strings.HasSuffix(name, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			for node := range ast.Preorder(file) {
				if call, ok := node.(*ast.CallExpr); ok && calls.MatchString(types.ExprString(call.Fun)) {
					note(call)
				}
				// A gate has the one, and a pause or an obstacle to a drain the other.
				if field, ok := node.(*ast.KeyValueExpr); ok && slices.Contains(naming[dir], types.ExprString(field.Key)) {
					note(field.Value)
				}
			}
		}
	}
	return texts
}

// TestEveryLateStopIsFoundEarlyOrCannotBeKnown fails for a new way to stop a run, until it has a check or a reason.
func TestEveryLateStopIsFoundEarlyOrCannotBeKnown(t *testing.T) {
	sites := stopSites(t)
	require.Empty(t, model.Where(sites, func(site string) bool {
		return !slices.ContainsFunc(inspect.SortedKeys(stops), func(key string) bool { return strings.HasPrefix(site, key) })
	}), "these are not in the table")
	for key, stop := range stops {
		require.True(t, slices.ContainsFunc(sites, func(site string) bool { return strings.HasPrefix(site, key) }), "%q is no longer in the code", key)
		require.True(t, stop.otherwise != "" || len(stop.foundBy) > 0, key)
		for _, name := range stop.foundBy {
			i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.id+"/"+s.name == name })
			require.GreaterOrEqual(t, i, 0, "there is no scenario %s", name)
			c := healthy()
			scenarios[i].change(c)
			require.True(t, Run(c.facts()).of(scenarios[i].id).Blocks, name)
		}
	}
}

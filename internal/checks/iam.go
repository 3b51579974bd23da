package checks

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/iampolicy"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// iamPermissions guards the time between the first update, which rewrites every role's policy, and the second, which
// gives the workers a nodeup that suits it.
func iamPermissions(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	needed, errNeeded := bootActionsOfOldWorkers(facts)
	spec, errSpec := facts.Spec()
	if err := cmp.Or(errFuture, errNeeded, errSpec); err != nil {
		return Finding{}, err
	}
	lostInFirstPhase := hookActionsLost(facts, future)
	needed = append(slices.DeleteFunc(needed, func(action string) bool { return slices.Contains(lostInFirstPhase, action) }), lostInFirstPhase...)
	if len(needed) == 0 || future.WorkerRole == "" {
		return found(Pass, "no worker that an older kops set up gets a changed IAM role"), nil
	}
	role := future.WorkerRole
	now, err := roleGrants(facts, role)
	if err != nil {
		return Finding{}, err
	}
	var next []iampolicy.Statement
	for _, policy := range future.WorkerPolicies {
		grants, err := iampolicy.Grants(policy.Document)
		if err != nil {
			return Finding{}, err
		}
		for _, grant := range grants {
			if policy.Name == role {
				grant.Action = slices.DeleteFunc(grant.Action, func(action string) bool { return slices.Contains(lostInFirstPhase, action) })
			}
			next = append(next, grant)
		}
	}

	lost, additions := lostGrants(needed, now, next)
	if len(lost) == 0 {
		return found(Pass, "the role %s keeps what today's workers need to boot", role), nil
	}
	additional, err := withStatements(spec, additions)
	return found(Fail, "kops %s takes %s from the role %s, and a worker launched before update-nodes needs that to boot", facts.KopsVersion, strings.Join(lost, ", "), role).
		about([]string{role}).
		withFix("%s You can remove that statement after the run.", run(facts.kopsEdit("", set("spec.additionalPolicies", "node="+additional)))), err
}

// roleGrants reads the two inline policies that kops gives a role.
func roleGrants(facts Facts, role string) ([]iampolicy.Statement, error) {
	own, errOwn := facts.RolePolicy(role, role)
	additional, errAdditional := facts.RolePolicy(role, "additional."+role)
	if err := cmp.Or(errOwn, errAdditional); err != nil {
		return nil, err
	}
	return iampolicy.Grants(own, additional)
}

// hookActionsLost are in the full render, but not in what a direct update of the control plane publishes.
func hookActionsLost(facts Facts, future inspect.Config) (actions []string) {
	hasHook := slices.ContainsFunc(facts.Cluster.GroupsOf(model.Worker), func(g model.Group) bool { return future.Groups[g.Name].CompletesHook })
	for _, action := range bootActions {
		if action.when == withHook && hasHook && facts.publishing().FilterLeaks {
			actions = append(actions, action.name)
		}
	}
	return actions
}

var nodeupVersion = regexp.MustCompile(`(?m)^NODEUP_URL_\w+=[^,\s]*/v?(\d+\.\d+\.\d+)[^/,\s]*/`)

// nodeupOf is the release of kops that a group's new instances boot with, or zero.
func nodeupOf(group model.GroupView) (version model.Version) {
	if match := nodeupVersion.FindSubmatch(group.Template.UserData); match != nil {
		version, _ = model.ParseVersion(string(match[1]))
	}
	return version
}

// bootActionsOfOldWorkers lists what workers call at boot, for the groups that are not yet on this kops's nodeup.
func bootActionsOfOldWorkers(facts Facts) ([]string, error) {
	groups, errGroups := facts.Groups()
	published, errPublished := facts.Published()
	older := model.Where(groups, func(g model.GroupView) bool { return g.Role == model.Worker && nodeupOf(g) != facts.KopsVersion })
	return bootActionsOf(older, published), cmp.Or(errGroups, errPublished)
}

func bootActionsOf(groups []model.GroupView, published inspect.Config) (needed []string) {
	for _, group := range groups {
		nodeup := nodeupOf(group)
		config := published.Groups[group.Name]
		holds := map[bootCondition]bool{
			always: true, withGossip: config.Gossip, withHook: config.CompletesHook,
			withENIsOrGPUs: podsUseENIs(published.Completed) || config.Settings["nvidiaGPU.enabled"].String() == "true",
		}
		for _, action := range bootActions {
			applies := (action.until == 0 || nodeup.Minor < action.until) && holds[action.when]
			if applies && !slices.Contains(needed, action.name) {
				needed = append(needed, action.name)
			}
		}
	}
	return needed
}

// lostGrants returns the needed actions that lose a resource, and the statements that would give back just that.
func lostGrants(needed []string, now, next []iampolicy.Statement) (lost []string, additions []iampolicy.Statement) {
	for _, action := range needed {
		for _, grant := range now {
			gone := model.Where(grant.Resource, func(resource string) bool {
				return !slices.ContainsFunc(next, func(kept iampolicy.Statement) bool {
					return kept.Action.Matches(action) && kept.Resource.Matches(resource)
				})
			})
			if grant.Action.Matches(action) && len(gone) > 0 {
				lost = append(lost, action)
				additions = append(additions, iampolicy.Statement{Effect: "Allow", Action: []string{action}, Resource: gone, Condition: grant.Condition})
			}
		}
	}
	return slices.Compact(lost), additions
}

// withStatements adds to the workers' additionalPolicies, which kops can only set whole.
func withStatements(spec inspect.Spec, added []iampolicy.Statement) (string, error) {
	var statements []json.RawMessage
	if written := spec.Cluster.AdditionalPolicies["node"]; strings.TrimSpace(written) != "" {
		if err := json.Unmarshal([]byte(written), &statements); err != nil {
			return "", fmt.Errorf("decoding spec.additionalPolicies.node: %w", err)
		}
	}
	for _, s := range added {
		raw, err := json.Marshal(s)
		if err != nil {
			return "", err
		}
		statements = append(statements, raw)
	}
	whole, err := json.Marshal(statements)
	return string(whole), err
}

package publish

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/iampolicy"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// workersPolicy judges a change to the workers' additional policy, which a plan alone does not tell enough of. It is routine
// if it grants nothing that their role lacks today, as the fix of the check iam-permissions does.
type workersPolicy struct{ *Publisher }

// judge takes the results of a plan, and passes on its error.
func (p workersPolicy) judge(ctx context.Context, changes model.Changes, err error) (model.Changes, error) {
	i := slices.IndexFunc(changes, verdict.IsWorkersPolicy)
	if err != nil || i < 0 {
		return changes, err
	}
	role, next, err := p.next(ctx, changes[i])
	if err != nil {
		return nil, err
	}
	own, errOwn := p.RolePolicy(ctx, role, role)
	today, errToday := p.RolePolicy(ctx, role, "additional."+role)
	if err := cmp.Or(errOwn, errToday); fault.IsTransient(err) {
		return nil, err
	}
	before, errBefore := iampolicy.Read(today)
	after, errAfter := iampolicy.Read(next)
	others, errOthers := iampolicy.Read(own)

	statements := verdict.Field{Before: iampolicy.Describe(before), After: iampolicy.Describe(after)}
	changes[i].Values = []model.Value{{
		Field: "policy", From: strings.Join(statements.Lost(), " and "), To: strings.Join(statements.Gained(), " and "), List: true,
		Weight: model.Edit, Digest: model.DigestOf(string(next)),
	}}
	// What cannot be read needs approval.
	isKnown := cmp.Or(errOwn, errToday, errBefore, errAfter, errOthers) == nil
	// In an update that was cut short, the role's own policy may have lost those grants already.
	wasRoutine := p.Approvals.Shown != nil && len(changes[i:i+1].Beyond(p.Approvals.Shown.Changes)) == 0
	if isKnown && !iampolicy.Widens(before, after, others) || wasRoutine {
		changes[i].Kind, changes[i].Reason = model.Routine, ""
	} else {
		changes[i].Values[0].Weight = model.Hazardous
	}
	return changes, nil
}

// next returns the workers' role, and the document that the change gives its additional policy.
func (p workersPolicy) next(ctx context.Context, change model.Change) (role string, document []byte, err error) {
	if change.Policy.Name != "" {
		return strings.TrimPrefix(change.Policy.Name, "additional."), change.Policy.Document, nil
	}
	future, err := p.Future(ctx)
	for _, policy := range future.WorkerPolicies {
		if policy.Name != policy.Role {
			document = policy.Document
		}
	}
	return future.WorkerRole, document, err
}

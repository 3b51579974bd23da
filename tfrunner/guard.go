package tfrunner

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// Guard judges a terraform plan for one cluster.
type Guard struct {
	// Cluster is the cluster's name, and Folder the key prefix under which it publishes its files in S3.
	Cluster string
	Folder  string
	// Rendered has the resources in kops's file, as Layout.Resources lists them. Any other is the user's.
	Rendered map[string]bool
	// Held is what must stay as it is, so that workers go on booting from what they boot from now.
	Held []Held
	// Version is the Kubernetes version that the plan must publish for every other group.
	Version model.Version
	// RollsBack is set if nothing is routine but putting back what is held.
	RollsBack bool
	// WithFiles makes the state store's other files routine too.
	WithFiles bool
}

// Judge sorts a plan's changes. Only those of kops's own resources get values.
func (g Guard) Judge(plan *tfjson.Plan) model.Changes {
	anchor := g.findCompletedSpec(plan)
	if anchor == nil {
		return model.Changes{{
			Address: "aws_s3_object.cluster-completed-spec", Action: "find", Kind: model.Forbidden,
			Reason: "this terraform state does not manage " + g.Cluster + ": it is another cluster's, or empty, or the plan was targeted",
		}}
	}
	var changes model.Changes
	for _, resource := range plan.ResourceChanges {
		if resource.Mode != tfjson.ManagedResourceMode || resource.Change == nil {
			continue
		}
		change := model.Change{Address: resource.Address, Action: actionOf(resource.Change.Actions)}
		change.IsTainted = resource.ActionReason == tfjson.ActionReasonReplaceBecauseTainted
		fields := fieldsOf(resource.Change)
		if change.Action == "update" {
			change.Fields = changedAttributes(fields)
		}
		before, after := valuesOf(resource.Change.Before), valuesOf(resource.Change.After)
		// A file that the plan leaves alone can be wrong too: someone may have put the old rendering back.
		change.Reason = g.breach(resource, fields, before, after)
		switch {
		case change.Reason != "":
			change.Kind = model.Forbidden
		case change.Action == "keep":
			continue
		default:
			change = g.judged(change, resource, fields, resource.ModuleAddress == anchor.ModuleAddress)
		}
		isRoutine := change.Kind == model.Routine || change.Kind == model.Content
		goesAlong := g.WithFiles && resource.Type == "aws_s3_object"
		if g.RollsBack && isRoutine && !goesAlong && resource != anchor && !g.isPutBack(before) {
			change.Kind, change.Reason = model.Unrelated, "not part of the rollback"
		}
		changes = append(changes, change)
	}
	return changes
}

// isPutBack holds for what is held, for the groups that launch it, and for the list of addons if one of those is held.
func (g Guard) isPutBack(resource values) bool {
	return slices.ContainsFunc(g.Held, func(held Held) bool {
		return held.key != "" && resource.Key == g.Folder+"/"+held.key || held.template != "" && resource.Name == held.template ||
			held.channel != "" && resource.Key == g.Folder+"/addons/bootstrap-channel.yaml"
	})
}

// findCompletedSpec finds the one object that every cluster has. It shows whose state this is, and kops's module.
func (g Guard) findCompletedSpec(plan *tfjson.Plan) *tfjson.ResourceChange {
	for _, resource := range plan.ResourceChanges {
		if resource.Type == "aws_s3_object" && resource.Change != nil &&
			valuesOf(resource.Change.Before).Key == g.Folder+"/cluster-completed.spec" &&
			valuesOf(resource.Change.After).Key == g.Folder+"/cluster-completed.spec" {
			return resource
		}
	}
	return nil
}

func actionOf(actions tfjson.Actions) string {
	switch {
	case actions.NoOp(), actions.Read():
		return "keep"
	case actions.Create():
		return "create"
	case actions.Update():
		return "update"
	case actions.Delete():
		return "delete"
	case actions.Forget():
		return "forget"
	}
	// Whatever else terraform may come up with is treated as the worst case.
	return "replace"
}

// breach says how a resource would break the order of the upgrade, or returns "".
func (g Guard) breach(resource *tfjson.ResourceChange, fields map[string]verdict.Field, before, after values) string {
	if resource.Change.Actions.Delete() {
		return ""
	}
	const lostHoldBack = "it would change what workers boot from, which must be held back"
	// What terraform leaves as its state has it, and what it sets to the bytes that are live, is no change.
	differs := func(attribute, was, willBe, live string) bool {
		return fields[attribute].Opaque || willBe != was && willBe != live
	}
	for _, held := range g.Held {
		switch {
		case held.isAbsent:
			if resource.Change.Actions.Create() && slices.Contains([]string{held.template, g.Folder + "/" + held.key}, cmp.Or(after.Key, after.Name, "none")) {
				return "it would create a group of workers, which must be held back"
			}
		case held.key != "" && resource.Type == "aws_s3_object" && slices.Contains([]string{before.Key, after.Key}, g.Folder+"/"+held.key):
			if differs("content", before.Content, after.Content, string(held.live)) {
				return lostHoldBack
			}
			return ""
		case held.version != "" && resource.Type == "aws_autoscaling_group" && after.Name == held.template:
			if !namesVersion(fields, held.version) {
				return "it would not launch version " + held.version + " of its template, which is the one to go back to"
			}
			return ""
		case held.template != "" && resource.Type == "aws_launch_template" && slices.Contains([]string{before.Name, after.Name}, held.template):
			image := fields["image_id"]
			if differs("user_data", before.UserData, after.UserData, base64.StdEncoding.EncodeToString(held.live)) ||
				image.Changes() && (image.Opaque || !slices.Equal(image.After, []string{held.image})) {
				return lostHoldBack
			}
			return ""
		}
	}
	isNodeConfig := resource.Type == "aws_s3_object" && strings.HasPrefix(after.Key, g.Folder+"/igconfig/") &&
		strings.HasSuffix(after.Key, "/nodeupconfig.yaml")
	if isNodeConfig && !strings.Contains("\n"+after.Content, "\nKubernetesVersion: "+g.Version.String()+"\n") {
		return "it is not the configuration for Kubernetes " + g.Version.String()
	}
	return ""
}

func namesVersion(fields map[string]verdict.Field, version string) bool {
	plain, mixed := fields["launch_template.version"], fields["mixed_instances_policy.launch_template.launch_template_specification.version"]
	return slices.Equal(slices.Concat(plain.After, mixed.After), []string{version})
}

func (g Guard) judged(change model.Change, resource *tfjson.ResourceChange, fields map[string]verdict.Field, inKopsModule bool) model.Change {
	before, after := valuesOf(resource.Change.Before), valuesOf(resource.Change.After)
	key := cmp.Or(before.Key, after.Key)
	file, isPublished := strings.CutPrefix(key, g.Folder+"/")
	isPublished = isPublished && inKopsModule && resource.Type == "aws_s3_object"
	removes := change.Action == "delete" || change.Action == "replace"
	isOfKops := isPublished || inKopsModule && g.Rendered[resource.Type+"."+resource.Name]
	// What is deleted is no longer rendered. A policy of kops's has the name of its role.
	wasOfKops := inKopsModule && resource.Type == "aws_iam_role_policy" && g.Rendered["aws_iam_role."+strings.TrimPrefix(resource.Name, "additional-")]

	switch {
	// kops renames addons and manifests from release to release.
	case removes && isPublished && (strings.HasPrefix(file, "addons/") || strings.HasPrefix(file, "manifests/")):
		change.Kind = model.Content
	// What is deleted may have been kops's or the user's, so its values stay hidden.
	case removes && !isOfKops && !wasOfKops:
		change = verdict.Judge(change, verdict.Resource{Type: resource.Type, Action: change.Action})
	case change.Action == "forget", !removes && !isOfKops:
		change.Kind, change.Reason = model.Unrelated, "not part of the run"
	default:
		name := cmp.Or(before.Name, after.Name, resource.Name)
		if change.Module = resource.ModuleAddress; resource.Type == "aws_iam_role_policy" {
			change.Policy = model.Policy{Name: name, Document: []byte(after.Policy)}
		}
		change = verdict.Judge(change, verdict.Resource{
			Type: resource.Type, Name: name, Label: resource.Name, Action: change.Action, Fields: withActions(fields, before, after),
			// A hook names its group by an ID, which a new group has yet to get.
			OfNewGroup: resource.Type != "aws_autoscaling_lifecycle_hook" || fields["autoscaling_group_name"].Opaque,
		})
		if isPublished && change.Kind == model.Routine && !model.SameButForBookkeeping(before.Content, after.Content) {
			change.Kind = model.Content
		}
	}
	return change
}

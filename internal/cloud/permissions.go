package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Credentials says how long the user's last.
func (i Inspector) Credentials(ctx context.Context) model.Credentials { return i.account.lifetime(ctx) }

// Denials asks AWS which needs it would refuse: by a dry run where that is harmless by any reading, and otherwise
// through IAM's policy simulator.
func (i Inspector) Denials(ctx context.Context, needs []inspect.Need) (denials []inspect.Denial, firstErr error) {
	var groups []model.Group
	for _, need := range needs {
		groups = append(groups, need.Group)
	}
	described, err := i.fleet.describeGroups(ctx, slices.CompactFunc(groups, func(a, b model.Group) bool { return a.Name == b.Name }))
	if err != nil {
		return nil, err
	}
	principal := sync.OnceValues(func() (string, error) { return i.principal(ctx) })
	for _, need := range needs {
		reason, err := i.whyDenied(ctx, need, described[need.Group.ASG], principal)
		if reason != "" {
			denials = append(denials, inspect.Denial{Need: need, Reason: reason})
		}
		// Each further call would sit through the same outage.
		if fault.IsTransient(err) {
			return denials, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return denials, firstErr
}

func (i Inspector) whyDenied(ctx context.Context, need inspect.Need, asg asgtypes.AutoScalingGroup, principal func() (string, error)) (string, error) {
	resource, err := arn.Parse(aws.ToString(asg.AutoScalingGroupARN))
	template := templateSpec(asg)
	if err != nil || template == nil {
		return "", fmt.Errorf("%s has no Auto Scaling group with a launch template", need.Group.Name)
	}
	dryRun := aws.Bool(true)
	switch need.Action {
	case inspect.CreateLaunchTemplateVersion:
		_, err := i.fleet.ec2.CreateLaunchTemplateVersion(ctx, &ec2.CreateLaunchTemplateVersionInput{
			DryRun: dryRun, LaunchTemplateId: template.LaunchTemplateId, SourceVersion: aws.String("$Latest"),
			LaunchTemplateData: &ec2types.RequestLaunchTemplateData{InstanceInitiatedShutdownBehavior: ec2types.ShutdownBehaviorTerminate},
		})
		return dryRunDenial(need, err)
	case inspect.ModifyLaunchTemplate:
		_, err := i.fleet.ec2.ModifyLaunchTemplate(ctx, &ec2.ModifyLaunchTemplateInput{DryRun: dryRun, LaunchTemplateId: template.LaunchTemplateId})
		return dryRunDenial(need, err)
	case inspect.CreateTags:
		_, err := i.fleet.ec2.CreateTags(ctx, &ec2.CreateTagsInput{
			DryRun: dryRun, Resources: []string{need.Instance}, Tags: []ec2types.Tag{{Key: aws.String(detachedTag), Value: &need.Group.ASG}},
		})
		return dryRunDenial(need, err)
	case inspect.TerminateInstances:
		resource.Service, resource.Resource = "ec2", "instance/"+need.Instance
	case inspect.RunInstances:
		resource.Service, resource.Resource = "ec2", "instance/*"
	case inspect.PassRole:
		resource.Service, resource.Region, resource.Resource = "iam", "", "role/"+need.Role
	case inspect.DeregisterTargets:
		if len(asg.TargetGroupARNs) == 0 {
			return "", nil
		}
		return i.simulate(ctx, principal, need.Action, asg.TargetGroupARNs[0])
	}
	return i.simulate(ctx, principal, need.Action, resource.String())
}

func dryRunDenial(need inspect.Need, err error) (string, error) {
	answer, _ := errors.AsType[smithy.APIError](err)
	switch errorCode(err) {
	case "DryRunOperation":
		return "", nil
	case "UnauthorizedOperation":
		return fault.ReadableDenial(answer.ErrorMessage()), nil
	}
	return "", classify("trying "+string(need.Action)+" as a dry run", err)
}

func (i Inspector) simulate(ctx context.Context, principal func() (string, error), action inspect.Action, resource string) (string, error) {
	source, err := principal()
	if err != nil {
		return "", err
	}
	output, err := i.iam.SimulatePrincipalPolicy(ctx, &iam.SimulatePrincipalPolicyInput{
		PolicySourceArn: &source, ActionNames: []string{string(action)}, ResourceArns: []string{resource},
	})
	if err != nil {
		return "", classify("simulating the policies of "+source, err)
	}
	for _, result := range output.EvaluationResults {
		missing := result.MissingContextValues
		for _, ofResource := range result.ResourceSpecificResults {
			missing = append(missing, ofResource.MissingContextValues...)
		}
		switch organization, boundary := result.OrganizationsDecisionDetail, result.PermissionsBoundaryDecisionDetail; {
		case result.EvalDecision == iamtypes.PolicyEvaluationDecisionTypeAllowed:
		// The simulator takes a condition for false if it was not given its key, and does not say so of an organization's or a boundary's.
		case len(missing) > 0, organization != nil && !organization.AllowedByOrganizations, boundary != nil && !boundary.AllowedByPermissionsBoundary:
			return "", fmt.Errorf("the permission of %s for %s may depend on conditions, which IAM's policy simulator cannot evaluate", source, action)
		default:
			return fmt.Sprintf("IAM's simulator answers %s for %s on %s", result.EvalDecision, source, resource), nil
		}
	}
	return "", nil
}

// Caller is the ARN by which CloudTrail knows our calls.
func (i Inspector) Caller(ctx context.Context) (string, error) {
	identity, err := i.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", classify("asking STS who we are", err)
	}
	return aws.ToString(identity.Arn), nil
}

// principal is the user or role that we act as. A session's ARN lacks its role's path, so the role is looked up.
func (i Inspector) principal(ctx context.Context) (string, error) {
	caller, err := i.Caller(ctx)
	_, roleAndSession, isSession := strings.Cut(caller, ":assumed-role/")
	if !isSession {
		return caller, err
	}
	name, _, _ := strings.Cut(roleAndSession, "/")
	role, err := i.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
	if err != nil {
		return "", classify("reading the role "+name, err)
	}
	return aws.ToString(role.Role.Arn), nil
}

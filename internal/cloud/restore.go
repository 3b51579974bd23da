package cloud

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Restorer makes the writes of a rollback, which kops has no command for.
type Restorer struct {
	account    *Account
	fleet      *Fleet
	configBase string
}

// Restorer connects to the cluster's region, and to where it publishes its configuration.
func (a *Account) Restorer(cluster model.Cluster) Restorer {
	return Restorer{account: a, fleet: a.Fleet(cluster), configBase: cluster.ConfigBase}
}

func (r Restorer) published(ctx context.Context) (*Bucket, error) {
	location, err := ParseLocation(r.configBase)
	if err != nil {
		return nil, err
	}
	return r.account.OpenBucket(ctx, location)
}

// PutFile writes under the cluster's configBase.
func (r Restorer) PutFile(ctx context.Context, key string, body []byte) error {
	bucket, err := r.published(ctx)
	if err == nil {
		_, err = bucket.Put(ctx, key, body, state.Condition{})
	}
	return err
}

// SetAddonHash has the cluster apply an addon's manifest again, by changing its hash in kops's list of addons.
func (r Restorer) SetAddonHash(ctx context.Context, from, to string) error {
	const key, maxBytes = "addons/bootstrap-channel.yaml", 16 << 20
	bucket, err := r.published(ctx)
	if err != nil {
		return err
	}
	list, err := bucket.Get(ctx, key, maxBytes)
	if err == nil {
		_, err = bucket.Put(ctx, key, bytes.Replace(list.Body, []byte(from), []byte(to), 1), state.Condition{})
	}
	return err
}

// AddTemplateVersion copies the version that the boot came from. Where that is not known, it copies the one that the group
// launches, but for its user data and its image.
func (r Restorer) AddTemplateVersion(ctx context.Context, group model.GroupView, boot model.Boot) error {
	id, version, _ := strings.Cut(group.Template.Revision, ":")
	input := &ec2.CreateLaunchTemplateVersionInput{
		LaunchTemplateId: &id, SourceVersion: &version,
		LaunchTemplateData: &ec2types.RequestLaunchTemplateData{ImageId: &boot.Image, UserData: aws.String(base64.StdEncoding.EncodeToString(boot.UserData))},
	}
	if boot.Digest != "" {
		input.SourceVersion, input.VersionDescription = aws.String(model.VersionOf(boot.Revision)), aws.String(copyOf+boot.Digest)
	}
	created, err := r.fleet.ec2.CreateLaunchTemplateVersion(ctx, input)
	if err == nil {
		// kops keeps the latest version the default too.
		number := strconv.FormatInt(aws.ToInt64(created.LaunchTemplateVersion.VersionNumber), 10)
		_, err = r.fleet.ec2.ModifyLaunchTemplate(ctx, &ec2.ModifyLaunchTemplateInput{LaunchTemplateId: &id, DefaultVersion: &number})
	}
	return classify("adding a version to the launch template of "+group.Name, err)
}

// SetInstanceTypes puts those of a mixed group back.
func (r Restorer) SetInstanceTypes(ctx context.Context, group model.Group, types []string) error {
	described, err := r.fleet.describeGroups(ctx, []model.Group{group})
	if err != nil {
		return err
	}
	policy := described[group.ASG].MixedInstancesPolicy
	if policy == nil || policy.LaunchTemplate == nil {
		return fmt.Errorf("%s has no mixed instances policy any more", group.Name)
	}
	// AWS describes a template by both its ID and its name, and accepts only one.
	policy.LaunchTemplate.LaunchTemplateSpecification.LaunchTemplateName, policy.LaunchTemplate.Overrides = nil, nil
	for _, instanceType := range types {
		policy.LaunchTemplate.Overrides = append(policy.LaunchTemplate.Overrides, asgtypes.LaunchTemplateOverrides{InstanceType: &instanceType})
	}
	_, err = r.fleet.asg.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &group.ASG, MixedInstancesPolicy: policy})
	return classifyRace("setting the instance types of "+group.Name, err)
}

// SetNodeTags gives a group those in place of its launch template's.
func (r Restorer) SetNodeTags(ctx context.Context, group model.GroupView, tags model.NodeTags) error {
	var wanted, unwanted []asgtypes.Tag
	tagOf := func(key, value string) asgtypes.Tag {
		return asgtypes.Tag{ResourceType: aws.String("auto-scaling-group"), ResourceId: &group.ASG, Key: &key, Value: &value, PropagateAtLaunch: aws.Bool(true)}
	}
	for key, value := range tags {
		wanted = append(wanted, tagOf(key, value))
	}
	for key, value := range group.Template.NodeTags {
		if _, stays := tags[key]; !stays {
			unwanted = append(unwanted, tagOf(key, value))
		}
	}
	_, err := r.fleet.asg.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: wanted})
	if err == nil && len(unwanted) > 0 {
		_, err = r.fleet.asg.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: unwanted})
	}
	return classifyRace("setting the tags of "+group.Name, err)
}

// SetMaxSize changes a group's limit.
func (r Restorer) SetMaxSize(ctx context.Context, group model.Group, size int) error {
	_, err := r.fleet.asg.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &group.ASG, MaxSize: aws.Int32(int32(size))})
	return classifyRace("setting the maximum size of "+group.Name, err)
}

// Grow raises a group's desired capacity, and its limit with it where that is needed.
func (r Restorer) Grow(ctx context.Context, group model.Group, desired, maxSize int) error {
	_, err := r.fleet.asg.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{
		AutoScalingGroupName: &group.ASG, DesiredCapacity: aws.Int32(int32(desired)), MaxSize: aws.Int32(int32(max(desired, maxSize))),
	})
	return classifyRace("raising the desired capacity of "+group.Name, err)
}

// Attach puts an instance into a group, which then wants one more.
func (r Restorer) Attach(ctx context.Context, group model.Group, id string) error {
	_, err := r.fleet.asg.AttachInstances(ctx, &autoscaling.AttachInstancesInput{AutoScalingGroupName: &group.ASG, InstanceIds: []string{id}})
	return classifyRace("attaching "+id+" to "+group.Name, err)
}

// DetachAndShrink is Fleet.Detach, but the group then wants one less, and launches none.
func (r Restorer) DetachAndShrink(ctx context.Context, group model.Group, id string) error {
	return r.fleet.detach(ctx, group, []string{id}, true)
}

// Untag removes the tag by which kops would take an instance for detached.
func (r Restorer) Untag(ctx context.Context, id string) error {
	_, err := r.fleet.ec2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: aws.String(detachedTag)}}})
	return classifyRace("removing a tag from "+id, err)
}

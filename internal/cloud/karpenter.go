package cloud

import (
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// karpenterGroup finds a group's instances by their tags, as kops does. It has a launch template only up to kops 1.33.
func (f *Fleet) karpenterGroup(ctx context.Context, group model.Group, alive map[string]liveInstance, current templateReader) (model.ScalingGroup, error) {
	// Karpenter itself removes an instance that has not joined after 15 minutes, so an older one cannot be stranded.
	const mayBeStranded = 30 * time.Minute
	template, err := current(ctx, &asgtypes.LaunchTemplateSpecification{LaunchTemplateName: &group.ASG, Version: aws.String("$Latest")})
	if err != nil {
		return model.ScalingGroup{}, err
	}
	found := model.ScalingGroup{Template: template}
	for _, id := range slices.Sorted(maps.Keys(alive)) {
		live := alive[id]
		instance := model.Instance{
			ID: id, Zone: live.zone, LaunchedAt: live.launchedAt,
			Revision: tagValue(live.tags, "aws:ec2launchtemplate:id") + ":" + tagValue(live.tags, "aws:ec2launchtemplate:version"),
		}
		// A NodePool launches from templates of Karpenter's own, so kops's says nothing of its instances.
		if tagValue(live.tags, "karpenter.sh/nodepool") != "" {
			instance.Revision = template.Revision
		}
		if time.Since(live.launchedAt) < mayBeStranded {
			if instance.ConfigHash, err = f.bootHash(ctx, id); err != nil {
				return model.ScalingGroup{}, err
			}
		}
		found.Instances = append(found.Instances, instance)
	}
	return found, nil
}

func (f *Fleet) bootHash(ctx context.Context, id string) (string, error) {
	if cached, ok := f.bootHashes.Load(id); ok {
		return cached.(string), nil
	}
	output, err := f.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{InstanceId: &id, Attribute: ec2types.InstanceAttributeNameUserData})
	if errorCode(err) == "InvalidInstanceID.NotFound" || err == nil && output.UserData == nil {
		return "", nil
	}
	if err != nil {
		return "", classify("reading the user data of "+id, err)
	}
	// User data that cannot be decoded has no hash that we could compare.
	userData, _ := base64.StdEncoding.DecodeString(aws.ToString(output.UserData.Value))
	hash := model.NewTemplate("", userData).ConfigHash
	f.bootHashes.Store(id, hash)
	return hash, nil
}

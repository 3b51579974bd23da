package cloud

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func templateSpec(asg asgtypes.AutoScalingGroup) *asgtypes.LaunchTemplateSpecification {
	if asg.LaunchTemplate == nil && asg.MixedInstancesPolicy != nil && asg.MixedInstancesPolicy.LaunchTemplate != nil {
		return asg.MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification
	}
	return asg.LaunchTemplate
}

func isNumbered(spec *asgtypes.LaunchTemplateSpecification) bool {
	return spec != nil && aws.ToString(spec.Version) != "" && !strings.HasPrefix(*spec.Version, "$")
}

// template resolves a reference to a launch template. A version that was deleted gives the zero Template.
func (f *Fleet) template(ctx context.Context, spec *asgtypes.LaunchTemplateSpecification) (model.Template, error) {
	if spec == nil {
		return model.Template{}, nil
	}
	version := cmp.Or(aws.ToString(spec.Version), "$Default")
	name := cmp.Or(aws.ToString(spec.LaunchTemplateId), aws.ToString(spec.LaunchTemplateName))
	if cached, ok := f.templates.Load(name + ":" + version); ok {
		return cached.(model.Template), nil
	}

	input := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: spec.LaunchTemplateId, Versions: []string{version}}
	if aws.ToString(spec.LaunchTemplateId) == "" {
		input.LaunchTemplateId, input.LaunchTemplateName = nil, spec.LaunchTemplateName
	}
	output, err := f.ec2.DescribeLaunchTemplateVersions(ctx, input)
	if strings.Contains(errorCode(err), "NotFound") || err == nil && len(output.LaunchTemplateVersions) == 0 {
		return model.Template{}, nil
	}
	if err != nil {
		return model.Template{}, classify("describing launch template "+name, err)
	}

	found := output.LaunchTemplateVersions[0]
	var userData []byte
	if found.LaunchTemplateData != nil {
		if userData, err = base64.StdEncoding.DecodeString(aws.ToString(found.LaunchTemplateData.UserData)); err != nil {
			return model.Template{}, fmt.Errorf("decoding the user data of launch template %s: %w", name, err)
		}
	}
	template := model.NewTemplate(fmt.Sprintf("%s:%d", aws.ToString(found.LaunchTemplateId), aws.ToInt64(found.VersionNumber)), userData)
	template.Created = aws.ToTime(found.CreateTime)
	if found.LaunchTemplateData != nil {
		template.Image, template.InstanceType = aws.ToString(found.LaunchTemplateData.ImageId), string(found.LaunchTemplateData.InstanceType)
		// kops lists the root volume first.
		if disks := found.LaunchTemplateData.BlockDeviceMappings; len(disks) > 0 && disks[0].Ebs != nil {
			template.RootVolumeSize = int(aws.ToInt32(disks[0].Ebs.VolumeSize))
		}
		for _, specification := range found.LaunchTemplateData.TagSpecifications {
			for _, tag := range specification.Tags {
				template.NodeTags = template.NodeTags.With(aws.ToString(tag.Key), aws.ToString(tag.Value))
			}
		}
	}
	if template.Digest, err = digestOf(found); err != nil {
		return model.Template{}, err
	}
	f.templates.Store(template.Revision, template)
	return template, nil
}

// copyOf begins the description of a version that we have copied from another, and its digest follows. So a copy is known
// for one, in whatever order AWS lists its content.
const copyOf = "kops-safe-upgrade: a copy of "

func digestOf(version ec2types.LaunchTemplateVersion) (string, error) {
	if digest, isCopy := strings.CutPrefix(aws.ToString(version.VersionDescription), copyOf); isCopy {
		return digest, nil
	}
	// kops writes disks and tags in no fixed order.
	if data := version.LaunchTemplateData; data != nil {
		slices.SortFunc(data.BlockDeviceMappings, func(a, b ec2types.LaunchTemplateBlockDeviceMapping) int {
			return strings.Compare(aws.ToString(a.DeviceName), aws.ToString(b.DeviceName))
		})
		for _, specification := range data.TagSpecifications {
			slices.SortFunc(specification.Tags, func(a, b ec2types.Tag) int { return strings.Compare(aws.ToString(a.Key), aws.ToString(b.Key)) })
		}
	}
	content, err := json.Marshal(version.LaunchTemplateData)
	return fmt.Sprintf("%.16x", sha256.Sum256(content)), err
}

// Template reads a version by its Revision. One that was deleted gives the zero Template.
func (i Inspector) Template(ctx context.Context, revision string) (model.Template, error) {
	id, version, isKnown := strings.Cut(revision, ":")
	if !isKnown {
		return model.Template{}, nil
	}
	return i.fleet.template(ctx, &asgtypes.LaunchTemplateSpecification{LaunchTemplateId: &id, Version: &version})
}

// launchedFrom goes by EC2's own tags, since a group says nothing of an instance that is detached, or was attached.
func (f *Fleet) launchedFrom(ctx context.Context, instance liveInstance) (model.Template, error) {
	id, version := tagValue(instance.tags, "aws:ec2launchtemplate:id"), tagValue(instance.tags, "aws:ec2launchtemplate:version")
	if id == "" {
		return model.Template{}, nil
	}
	return f.template(ctx, &asgtypes.LaunchTemplateSpecification{LaunchTemplateId: &id, Version: &version})
}

func overridesOf(asg asgtypes.AutoScalingGroup) (types []string) {
	if policy := asg.MixedInstancesPolicy; policy != nil && policy.LaunchTemplate != nil {
		for _, override := range policy.LaunchTemplate.Overrides {
			types = append(types, aws.ToString(override.InstanceType))
		}
	}
	return types
}

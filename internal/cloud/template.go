package cloud

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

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
	}
	f.templates.Store(template.Revision, template)
	return template, nil
}

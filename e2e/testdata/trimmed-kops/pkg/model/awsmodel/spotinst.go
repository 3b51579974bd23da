package awsmodel

import (
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/resources/spotinst"
	"k8s.io/kops/upup/pkg/fi"
)

// SpotInstanceGroupModelBuilder takes the place of a builder that the lab's kops is built without.
type SpotInstanceGroupModelBuilder struct {
	*AWSModelContext
	BootstrapScriptBuilder       *model.BootstrapScriptBuilder
	Lifecycle, SecurityLifecycle fi.Lifecycle
}

func (*SpotInstanceGroupModelBuilder) Build(*fi.CloudupModelBuilderContext) error {
	return spotinst.ErrLeftOut
}

func HybridInstanceGroup(*kops.InstanceGroup) bool { return false }

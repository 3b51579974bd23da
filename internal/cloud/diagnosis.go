package cloud

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// LaunchAttempts returns a group's latest attempts to launch an instance, newest first.
func (f *Fleet) LaunchAttempts(ctx context.Context, group model.Group) ([]model.LaunchAttempt, error) {
	output, err := f.asg.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{
		AutoScalingGroupName: &group.ASG, MaxRecords: aws.Int32(20),
	})
	if err != nil {
		return nil, classify("describing the scaling activities of "+group.Name, err)
	}
	var attempts []model.LaunchAttempt
	for _, activity := range output.Activities {
		if strings.HasPrefix(aws.ToString(activity.Description), "Launching") {
			attempts = append(attempts, model.LaunchAttempt{
				At: aws.ToTime(activity.StartTime), Message: aws.ToString(activity.StatusMessage),
				Failed: activity.StatusCode == asgtypes.ScalingActivityStatusCodeFailed || activity.StatusCode == asgtypes.ScalingActivityStatusCodeCancelled,
			})
		}
	}
	return attempts, nil
}

// ConsoleOutput returns what an instance wrote to its serial console. EC2 keeps the last 64 KB.
func (f *Fleet) ConsoleOutput(ctx context.Context, instanceID string) (string, error) {
	input := &ec2.GetConsoleOutputInput{InstanceId: &instanceID, Latest: aws.Bool(true)}
	output, err := f.ec2.GetConsoleOutput(ctx, input)
	if errorCode(err) == "UnsupportedOperation" {
		// Only Nitro instances have the latest output; the others have what was saved soon after their boot.
		input.Latest = nil
		output, err = f.ec2.GetConsoleOutput(ctx, input)
	}
	if err != nil {
		return "", classify("reading the console of "+instanceID, err)
	}
	text, err := base64.StdEncoding.DecodeString(aws.ToString(output.Output))
	if err != nil {
		return "", fmt.Errorf("decoding the console of %s: %w", instanceID, err)
	}
	return string(text), nil
}

// TemplateWrittenAt is when a version of a launch template was created.
func (f *Fleet) TemplateWrittenAt(ctx context.Context, template model.Template) (time.Time, error) {
	id, version, _ := strings.Cut(template.Revision, ":")
	output, err := f.ec2.DescribeLaunchTemplateVersions(ctx, &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: &id, Versions: []string{version}})
	if err != nil {
		return time.Time{}, classify("describing launch template "+id, err)
	}
	if len(output.LaunchTemplateVersions) == 0 {
		return time.Time{}, fmt.Errorf("launch template %s has no version %s", id, version)
	}
	return aws.ToTime(output.LaunchTemplateVersions[0].CreateTime), nil
}

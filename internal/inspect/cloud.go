package inspect

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

// MachineImage is an AMI.
type MachineImage struct {
	Name string
	// Architecture is spelled as in Kubernetes.
	Architecture string
}

// Presence is a mirror's answer about a file or an image.
type Presence int

// The answers.
const (
	Present Presence = iota
	Absent
	// Refused may mean either: S3 and many registries do not tell a stranger what they lack.
	Refused
)

// Action is an IAM action.
type Action string

// The actions that an upgrade cannot do without, and that AWS can be asked about beforehand.
const (
	TerminateInstances          Action = "ec2:TerminateInstances"
	CreateTags                  Action = "ec2:CreateTags"
	CreateLaunchTemplateVersion Action = "ec2:CreateLaunchTemplateVersion"
	ModifyLaunchTemplate        Action = "ec2:ModifyLaunchTemplate"
	DetachInstances             Action = "autoscaling:DetachInstances"
	AttachInstances             Action = "autoscaling:AttachInstances"
	TerminateInGroup            Action = "autoscaling:TerminateInstanceInAutoScalingGroup"
	UpdateGroup                 Action = "autoscaling:UpdateAutoScalingGroup"
	RunInstances                Action = "ec2:RunInstances"
	PassRole                    Action = "iam:PassRole"
	DeregisterTargets           Action = "elasticloadbalancing:DeregisterTargets"
)

// Need is an action on one group's resources: its Auto Scaling group, launch template, target groups or an instance.
type Need struct {
	Action   Action
	Group    model.Group
	Instance string
	// Role is for PassRole.
	Role string
}

// Denial is a need that AWS would refuse. Its reason names the principal.
type Denial struct {
	Need
	Reason string
}

// Key is a KMS key. Its state is spelled as in KMS, such as "Enabled" or "PendingDeletion", or is "Missing".
type Key struct {
	ID, State string
}

// KeyEnabled is the one state in which a key can be used.
const KeyEnabled = "Enabled"

// Purchase is an instance type, bought on demand or as spot.
type Purchase struct {
	Type string
	Spot bool
}

// EtcdVolume is an EBS volume that etcd-manager takes for a member's. Name is its tag, by which kops knows it.
type EtcdVolume struct {
	ID, Name        string
	Cluster, Member string
	// Key is empty if it is not encrypted.
	Key      string
	Attached bool
}

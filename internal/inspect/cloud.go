package inspect

// Scaling is how an Auto Scaling group is set up.
type Scaling struct {
	Instances int
	Suspended []string
	Subnets   []string
	// MachineImage is the ID of the AMI that it launches today.
	MachineImage string
	// LaunchFailure is AWS's reason, if the group is short of instances and its last launch failed.
	LaunchFailure string
}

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

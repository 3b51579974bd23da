package diagnose

import (
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Bundle is a diagnosis and all that it rests on. It holds no secret.
type Bundle struct {
	Taken time.Time `json:"taken"`
	model.Diagnosis
	Groups []GroupStanding `json:"groups,omitempty"`
	Nodes  []model.Node    `json:"nodes,omitempty"`
	// Pods has those that are not Ready.
	Pods     []model.Pod `json:"pods,omitempty"`
	Excerpts []Excerpt   `json:"excerpts,omitempty"`
}

// GroupStanding is an instance group as EC2 and S3 have it, less the user data and the nodeupconfig.
type GroupStanding struct {
	Name          string             `json:"name"`
	Desired       int                `json:"desired"`
	ConfigVersion string             `json:"configVersion"`
	ConfigHash    string             `json:"configHash"`
	TemplateHash  string             `json:"templateHash"`
	Instances     []InstanceStanding `json:"instances"`
}

// InstanceStanding is one instance of a group.
type InstanceStanding struct {
	ID         string    `json:"id"`
	LaunchedAt time.Time `json:"launchedAt"`
	ConfigHash string    `json:"configHash"`
	InService  bool      `json:"inService"`
}

// Excerpt is the end of a log, of a console, or of a list of events.
type Excerpt struct {
	Source string   `json:"source"`
	Lines  []string `json:"lines"`
}

func (e *exam) bundle() Bundle {
	bundle := Bundle{
		Taken: e.now, Diagnosis: model.Diagnosis{Findings: append([]model.Finding{}, e.findings...), Notes: e.notes},
		Nodes: e.nodes, Pods: model.Where(e.pods, func(pod model.Pod) bool { return !pod.Ready }), Excerpts: e.excerpts,
	}
	for _, group := range e.groups {
		status := GroupStanding{
			Name: group.Name, Desired: group.Desired,
			ConfigVersion: group.Config.Version.String(), ConfigHash: group.Config.Hash(), TemplateHash: group.Template.ConfigHash,
		}
		for _, i := range group.Instances {
			status.Instances = append(status.Instances, InstanceStanding{i.ID, i.LaunchedAt, i.ConfigHash, i.IsMember()})
		}
		bundle.Groups = append(bundle.Groups, status)
	}
	return bundle
}

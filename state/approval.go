package state

import (
	"maps"
	"slices"
	"time"
)

// Shown is what the plan showed when the run was approved. The run's approvals and waivers cover that, and no more.
type Shown struct {
	// Plan is the ID of the saved plan that the run applies, if it applies one. Images then has each group's machine image.
	Plan   string            `json:"plan,omitempty"`
	Images map[string]string `json:"images,omitempty"`
	// Changes sums up each field that someone has chosen or approved.
	Changes []string `json:"changes,omitempty"`
	// Waived has, for each check that was skipped, the objects that it had found fault with.
	Waived map[string][]string `json:"waived,omitempty"`
}

func (s *Shown) clone() *Shown {
	if s == nil {
		return nil
	}
	return &Shown{Plan: s.Plan, Images: maps.Clone(s.Images), Changes: slices.Clone(s.Changes), Waived: maps.Clone(s.Waived)}
}

// Caller is who has given a command, and why.
type Caller struct {
	// Process names the user, the machine and the process, and Principal is the ARN that AWS knows it by.
	Process   string `json:"process"`
	Principal string `json:"principal,omitempty"`
	Reason    string `json:"reason,omitempty"`
	// Job and Commit are as a CI system's variables name them.
	Job    string `json:"job,omitempty"`
	Commit string `json:"commit,omitempty"`
}

func (c Caller) String() string {
	text := c.Process
	for _, part := range [][2]string{{" as ", c.Principal}, {" in ", c.Job}, {" because: ", c.Reason}} {
		if part[1] != "" {
			text += part[0] + part[1]
		}
	}
	return text
}

// Command is one that has taken the lease.
type Command struct {
	Time time.Time `json:"time"`
	// Name is start, resume or abort.
	Name string `json:"name"`
	Caller
	// Consent has the flags by which it let something pass.
	Consent []string `json:"consent,omitempty"`
}

// AddCommand keeps the first, and the latest of the rest.
func (r *Run) AddCommand(command Command) {
	const maxCommands = 200
	if len(r.Commands) >= maxCommands {
		r.Commands = slices.Delete(r.Commands, 1, 2)
	}
	command.Reason, command.Job, command.Commit = clip(command.Reason, maxStopBytes), clip(command.Job, maxMessageBytes), clip(command.Commit, maxMessageBytes)
	r.Commands = append(r.Commands, command)
}

package sim

import "github.com/kops-safe-upgrade/kops-safe-upgrade/steps"

type workloads struct{}

func (w *World) advanceWorkloads() { _ = w.workloads }

func (p *Process) rollerClients() steps.RollerClients { return steps.RollerClients{} }

package sim

import (
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// Service is something that a process reaches over the network.
type Service string

// The services. AWS is all of AWS but the journal.
const (
	Journal    Service = "the state store"
	AWS        Service = "AWS"
	Kubernetes Service = "the Kubernetes API"
)

// Disconnect keeps every process from the services for a while. The cluster runs on. Call it under Do.
func (w *World) Disconnect(duration time.Duration, services ...Service) {
	for _, service := range services {
		w.disconnectedUntil[service] = time.Now().Add(duration)
	}
}

// AwaitJournal sleeps until the state store answers again, as an operator would before another try.
func (w *World) AwaitJournal() {
	var until time.Time
	w.Do(func() { until = w.disconnectedUntil[Journal] })
	time.Sleep(time.Until(until))
}

// reach fails if the process cannot get an answer from a service now.
func (p *Process) reach(service Service) error {
	w := p.world
	if time.Now().Before(w.disconnectedUntil[service]) || service == Journal && p.cutOff || service == Kubernetes && !w.apiIsUp() {
		return fault.Transient(fmt.Errorf("%s does not answer", service))
	}
	return nil
}

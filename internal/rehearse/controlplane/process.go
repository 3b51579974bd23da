package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// startTimeout is what kops's startup probe gives an API server.
const startTimeout = 5 * time.Minute

// launch is a way to start a program.
type launch struct {
	programs.Program
	settings []setting
	// command makes the arguments from some of the settings, and writes the files that they name.
	command func(port string, settings []setting) ([]string, error)
	// It has started once healthPath answers with the text healthy.
	healthPath, healthy string
	// Or else it has passed when it exits with this complaint.
	passesWith string
}

type process struct {
	port   string
	cancel context.CancelFunc
	// needed is set while its exit would be a failure.
	needed atomic.Bool
	// exited is closed once complaint is set.
	exited    chan struct{}
	complaint string
}

func (p *process) stop() {
	p.needed.Store(false)
	p.cancel()
	<-p.exited
}

// refusalError is a program's own word on why it does not start.
type refusalError struct {
	complaint string
	// hung is set if it neither started nor exited.
	hung bool
}

func (e refusalError) Error() string { return e.complaint }

// mustStart is for a program that has no setting of the user's, or only those that it has accepted.
func (p *Plane) mustStart(ctx context.Context, l launch) (*process, error) {
	started, err := p.try(ctx, l, l.settings)
	if err != nil && ctx.Err() == nil {
		return nil, fault.New(fault.Failed, "%s %s does not start on this machine: %w", l.Name, l.Version, err).
			WithFix("Check its free memory and the room in TMPDIR. --verbose shows all that the program said.")
	}
	return started, err
}

// try returns a process that is healthy, or else a refusalError.
func (p *Plane) try(ctx context.Context, l launch, settings []setting) (*process, error) {
	const tries = 3
	for try := 1; ; try++ {
		started, err := p.tryOnce(ctx, l, settings)
		// Another program can take a port between our finding it free and its use.
		if err == nil || try == tries || !strings.Contains(err.Error(), "address already in use") {
			return started, err
		}
	}
}

func (p *Plane) tryOnce(ctx context.Context, l launch, settings []setting) (*process, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	args, err := l.command(port, settings)
	if err != nil {
		return nil, err
	}
	p.log.Debug("$ " + l.Name + " " + strings.Join(args, " "))
	life, cancel := context.WithCancel(ctx)
	started := &process{port: port, cancel: cancel, exited: make(chan struct{})}
	go func() {
		var said complaint
		_, err := child.Run(life, child.Command{Path: l.Path, Args: args, Env: p.environment(), ReadOnly: true, OnStderr: func(line string) {
			// At a cluster's own log level, a running program would fill the log.
			if !started.needed.Load() {
				p.log.Debug(l.Name + ": " + line)
			}
			said.read(line)
		}})
		started.complaint = strings.ReplaceAll(cmp.Or(said.String(), fmt.Sprint("it has exited: ", err)), p.dir+"/", "")
		if child.WasKilled(err) {
			p.fail(fault.New(fault.Failed, "the copy's %s was killed", l.Name).WithFix("Give this machine more memory."))
		} else if started.needed.Load() && life.Err() == nil {
			p.fail(fault.New(fault.Failed, "the copy's %s has stopped: %s", l.Name, started.complaint))
		}
		close(started.exited)
	}()
	if err := p.awaitHealth(ctx, l, started); err != nil {
		started.stop()
		return nil, err
	}
	started.needed.Store(true)
	return started, nil
}

func (p *Plane) awaitHealth(ctx context.Context, l launch, started *process) error {
	config := p.restConfig(started.port)
	config.Timeout = 10 * time.Second
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	for deadline, lack := time.After(startTimeout), "it does not answer"; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-deadline:
			return refusalError{complaint: fmt.Sprintf("it is not ready after %s: %s", startTimeout, lack), hung: true}
		case <-started.exited:
			if l.passesWith != "" && strings.Contains(started.complaint, l.passesWith) {
				return nil
			}
			return cmp.Or(ctx.Err(), error(refusalError{complaint: started.complaint}))
		case <-time.After(100 * time.Millisecond):
		}
		if l.healthPath == "" {
			continue
		}
		status, answer := get(ctx, client, config.Host+l.healthPath)
		if status == http.StatusOK && strings.Contains(answer, l.healthy) {
			return nil
		}
		lack = cmp.Or(strings.Join(failedCheck.FindAllString(answer, -1), "; "), lack)
	}
}

var failedCheck = regexp.MustCompile(`(?m)^\[-\].*`)

// get has no error to give, since a program that is starting may fail in any way.
func get(ctx context.Context, client *http.Client, url string) (status int, answer string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, ""
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, ""
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := bounded.Read(response.Body, 1<<20)
	return response.StatusCode, string(body)
}

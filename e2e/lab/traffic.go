package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Traffic is what the clients of a Service have seen.
type Traffic struct {
	Requests int
	// Failures has the time, the client and the error of each.
	Failures []string
}

// Call has each real worker call a Service of the default namespace five times a second, through its own kube-proxy. Each
// request has a new connection, 5 s and no retry. A worker calls from when its kube-proxy works until its instance is terminated.
func (l *Lab) Call(ctx context.Context, service string) (stop func() Traffic, err error) {
	found, err := l.Kubernetes.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, service, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	c := &clients{url: "http://" + net.JoinHostPort(found.Spec.ClusterIP, fmt.Sprint(found.Spec.Ports[0].Port))}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for begun := map[string]bool{}; sleep(ctx, tick); {
			for _, m := range l.fleet.realWorkers() {
				if !begun[m.ID] {
					begun[m.ID] = true
					running.Go(func() { c.callFrom(ctx, m) })
				}
			}
		}
	})
	return func() Traffic {
		cancel()
		running.Wait()
		return c.Traffic
	}, nil
}

func (f *fleet) realWorkers() (workers []*machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.machines {
		if m.up() && m.real != nil && m.boot.role == Worker {
			workers = append(workers, m)
		}
	}
	return workers
}

type clients struct {
	url string
	mu  sync.Mutex
	Traffic
}

func (c *clients) callFrom(ctx context.Context, m *machine) {
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DialContext: m.real.Dial, DisableKeepAlives: true}}
	awaitKubeProxy(ctx, m)
	for sleep(ctx, 200*time.Millisecond) {
		response, err := client.Get(c.url)
		if err == nil {
			err = response.Body.Close()
		}
		if m.powered.Err() != nil {
			return
		}
		c.note(m, err)
	}
}

// awaitKubeProxy tries the API's own Service. The kernel remembers a try that found no rule, and would fail a later one from the same port.
func awaitKubeProxy(ctx context.Context, m *machine) {
	for sleep(ctx, time.Second) && m.powered.Err() == nil {
		try, cancel := context.WithTimeout(ctx, time.Second)
		connection, err := m.real.Dial(try, "tcp", "100.64.0.1:443")
		cancel()
		if err == nil {
			_ = connection.Close()
			return
		}
	}
}

func (c *clients) note(m *machine, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Requests++
	if err != nil {
		c.Failures = append(c.Failures, fmt.Sprintf("%s from %s: %v", time.Now().Format(time.TimeOnly), m.ID, err))
	}
}

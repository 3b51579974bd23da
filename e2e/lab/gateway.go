package lab

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Write is a request that could change something in AWS, whether or not it did.
type Write struct {
	Time time.Time
	// Service is the signing name, such as "ec2", "autoscaling" or "s3".
	Service string
	// Action is the API's name for the call, or for S3 the HTTP method.
	Action string
	// Target is "<bucket>/<key>" for S3. For other services it is the group,
	// instance or launch template concerned, if any.
	Target string
}

func (w Write) String() string {
	return strings.TrimSpace(w.Service + " " + w.Action + " " + w.Target)
}

// Writes lists the writes since Start returned, oldest first, whoever made them.
func (l *Lab) Writes() []Write {
	l.gateway.mu.Lock()
	defer l.gateway.mu.Unlock()
	return slices.Clone(l.gateway.writes)
}

// gateway is the AWS endpoint that everyone is given. It stands before moto to
// record writes, and to let the lab see each one before its author gets a reply.
type gateway struct {
	lab *Lab

	mu     sync.Mutex
	writes []Write
	held   *heldWrite
}

// heldWrite is an action whose requests get no answer, and never land.
type heldWrite struct {
	action  string
	isHeld  atomic.Bool
	dropped chan struct{}
}

// HoldWrite keeps each request for an action, such as "CreateLaunchTemplateVersion", from reaching AWS until drop is called.
func (l *Lab) HoldWrite(action string) (isHeld func() bool, drop func()) {
	held := &heldWrite{action: action, dropped: make(chan struct{})}
	l.gateway.hold(held)
	return held.isHeld.Load, func() {
		l.gateway.hold(nil)
		close(held.dropped)
	}
}

func (g *gateway) hold(held *heldWrite) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = held
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c := parseCall(r, body)
	switch {
	case g.lab.options.Strict && g.lab.access.answer(w, r, c):
		return
	case c.actions[0] == "ec2:GetConsoleOutput" && g.lab.fleet.serveConsole(w, c.form.Get("InstanceId")):
		return
	// moto lacks these two calls.
	case c.actions[0] == "iam:SimulatePrincipalPolicy":
		writeDecision(w, "allowed")
		return
	case c.actions[0] == "s3:GetBucketPolicyStatus":
		_, _ = fmt.Fprintf(w, "<PolicyStatus><IsPublic>%t</IsPublic></PolicyStatus>", r.URL.Path == "/"+DiscoveryBucket)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.ContentLength, r.TransferEncoding = int64(len(body)), nil

	moto := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: g.lab.motoAddress})
	moto.Transport, moto.ErrorLog = loopbackTransport, g.lab.debug
	if write, ok := asWrite(r, c); ok {
		g.mu.Lock()
		g.writes = append(g.writes, write)
		held := g.held
		g.mu.Unlock()
		if held != nil && held.action == write.Action {
			held.isHeld.Store(true)
			select {
			case <-held.dropped:
			case <-g.lab.life.Done():
			}
			http.Error(w, "dropped", http.StatusServiceUnavailable)
			return
		}
		moto.ModifyResponse = func(response *http.Response) error {
			g.lab.debug.Printf("aws: %s: %s", write, response.Status)
			if err := g.lab.observe(g.lab.life); err != nil {
				g.lab.fail(fmt.Errorf("after %s: %w", write, err))
			}
			return nil
		}
		// A write lands, and must be seen, even if its author is killed meanwhile.
		ctx, cancel := context.WithCancel(g.lab.life)
		defer cancel()
		r = r.WithContext(ctx)
	}
	moto.ServeHTTP(w, r)
}

func (g *gateway) forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writes = nil
}

var readingAction = regexp.MustCompile(`^(Describe|Get|List|Simulate|AssumeRole)`)

func asWrite(r *http.Request, c call) (Write, bool) {
	write := Write{Time: time.Now(), Service: c.service, Action: strings.TrimPrefix(c.actions[0], c.service+":")}
	for _, field := range []string{"AutoScalingGroupName", "InstanceId", "InstanceId.1", "LaunchTemplateName", "LaunchTemplateId"} {
		write.Target = cmp.Or(write.Target, c.form.Get(field))
	}
	if c.service == "s3" || write.Action == "" {
		write.Action, write.Target = r.Method, strings.TrimPrefix(r.URL.Path, "/")
	}
	return write, r.Method != http.MethodGet && r.Method != http.MethodHead && !readingAction.MatchString(write.Action) && !c.isDryRun()
}

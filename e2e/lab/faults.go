package lab

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// BrokenImage is a container image whose program exits as soon as it starts.
type BrokenImage struct {
	// Image is any part of the image's name, such as "calico/node:v3.27.2".
	Image string
	// Architecture is "amd64" or "arm64"; by default, both.
	Architecture string
	// MachineType is an EC2 instance type; by default, all.
	MachineType string
	// ExitCode defaults to 127, and Log to a loader's complaint about a library.
	ExitCode int32
	Log      string
	// Everywhere breaks it on the instances that are running already, too.
	Everywhere bool
}

// faults holds what a scenario asked for, and what has come of it.
type faults struct {
	mu     sync.Mutex
	images []*brokenImage
	hangs  []*hang

	customAddonFails  atomic.Bool
	applyFailingSince atomic.Pointer[time.Time]

	reported map[types.UID]reportedFault
	// withoutNetwork names the Nodes that we have marked NotReady.
	withoutNetwork map[string]bool
}

type brokenImage struct {
	BrokenImage
	from time.Time
}

func (b *brokenImage) isOn(s *system) bool {
	switch {
	case b.Architecture != "" && b.Architecture != s.node.Status.NodeInfo.Architecture:
		return false
	case b.MachineType != "" && b.MachineType != s.node.Labels[corev1.LabelInstanceTypeStable]:
		return false
	}
	return b.Everywhere || s.launched.After(b.from)
}

type hang struct {
	deployment string
	from       time.Time
}

// BreakImage makes an image crash on the instances launched from now on. If it
// is the network agent's, no other pod there gets a network either.
func (l *Lab) BreakImage(image BrokenImage) (fix func()) {
	image.ExitCode = cmp.Or(image.ExitCode, 127)
	image.Log = cmp.Or(image.Log, "calico-node: error while loading shared libraries: libpcap.so.0.8: cannot open shared object file: No such file or directory")
	return addFault(&l.faults.mu, &l.faults.images, &brokenImage{image, time.Now()})
}

// HangController gives the pods of a Deployment, such as calico-kube-controllers,
// a client that never notices a dead connection. Each pod that is running when a
// control-plane instance is terminated stops being Ready, until it is deleted.
func (l *Lab) HangController(deployment string) (fix func()) {
	return addFault(&l.faults.mu, &l.faults.hangs, &hang{deployment, time.Now()})
}

func addFault[T any](mu *sync.Mutex, list *[]*T, fault *T) (remove func()) {
	mu.Lock()
	defer mu.Unlock()
	*list = append(*list, fault)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		*list = slices.DeleteFunc(slices.Clone(*list), func(other *T) bool { return other == fault })
	}
}

// SetCapacity decides whether EC2 has instances for a group. While it has none,
// each launch ends in a failed scaling activity. When they return, the group fills.
func (l *Lab) SetCapacity(ctx context.Context, group string, available bool) error {
	query := url.Values{"group": {group}, "available": {strconv.FormatBool(available)}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+l.motoAddress+"/_lab/capacity?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	response, err := loopbackTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("setting the capacity of group %q: %s", group, response.Status)
	}
	return l.observe(ctx)
}

// AlterNodeConfig adds a comment to a group's nodeupconfig, so that no instance
// launched from its template can boot until the file is restored.
func (l *Lab) AlterNodeConfig(ctx context.Context, group string) (restore func(context.Context) error, err error) {
	for key, original := range l.fleet.snapshot().Objects {
		if !strings.HasSuffix(key, "/"+group+"/nodeupconfig.yaml") {
			continue
		}
		put := func(ctx context.Context, content []byte) error {
			_, err := l.AWS.S3.PutObject(ctx, &s3.PutObjectInput{Bucket: new(Bucket), Key: &key, Body: bytes.NewReader(content)})
			return err
		}
		restore = func(ctx context.Context) error { return put(ctx, original) }
		return restore, put(ctx, slices.Concat(original, []byte("# altered\n")))
	}
	return nil, fmt.Errorf("group %q has no nodeupconfig", group)
}

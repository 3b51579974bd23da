package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// snapshot is the AWS account at one moment, as launcher/snapshot.py reports it.
type snapshot struct {
	Instances []ec2Instance
	Groups    []scalingGroup
	// LoadBalancers holds DNS names.
	LoadBalancers []string
	// Targets has the instances that are registered with a target group.
	Targets []string
	// Objects holds, by key, the files of the state store that machines read.
	Objects   map[string][]byte
	Resources []resource
}

type ec2Instance struct {
	ID, State, Group, Type, Architecture, Zone, Address string
	UserData                                            []byte
}

type scalingGroup struct {
	Name string
	// UserData is what the group's next instance would get.
	UserData []byte
}

// A resource is something that no upgrade should delete.
type resource struct{ Kind, ID, Name string }

// object takes an s3:// URL, or a path under the cluster's own prefix.
func (s *snapshot) object(location string) []byte {
	if key, ok := strings.CutPrefix(location, StateStore+"/"); ok {
		return s.Objects[key]
	}
	return s.Objects[ClusterName+"/"+location]
}

// observe hands the fleet a fresh snapshot. The gateway calls this after each write.
func (l *Lab) observe(ctx context.Context) error {
	l.observing.Lock() // or an older snapshot could overtake a newer one
	defer l.observing.Unlock()

	query := url.Values{"serving": {strings.Join(l.fleet.serving(), " ")}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+l.motoAddress+"/_lab/snapshot?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	response, err := loopbackTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	var s snapshot
	if err := json.NewDecoder(response.Body).Decode(&s); err != nil {
		return fmt.Errorf("reading moto's snapshot (%s): %w", response.Status, err)
	}
	l.fleet.update(&s)
	return nil
}

// observeDelays sees what AWS does with the passing of time.
func (l *Lab) observeDelays() {
	for sleep(l.life, time.Second) {
		if err := l.observe(l.life); err != nil {
			l.fail(err)
		}
	}
}

package etcdmanager

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// A peer is a manager that answers, and its member.
type peer struct {
	name          string
	manager, etcd string
	state         state
}

func (c Config) peer(name string) *peer {
	url := func(port string) string { return "http://" + net.JoinHostPort(c.Peers[name], port) }
	return &peer{name: name, manager: url(c.ManagerPort), etcd: url(c.QuarantinePort)}
}

// The next machine at an address knows nothing of the connections to the last.
var client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{
	DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: 2 * time.Second}).DialContext,
}}

// call posts a body, or with none gets.
func call[In, Out any](ctx context.Context, url string, body *In, reply *Out) error {
	method, content := http.MethodGet, &bytes.Buffer{}
	if body != nil {
		method = http.MethodPost
		if err := json.NewEncoder(content).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, url, content)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %s: %s", url, response.Status, text)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

func (p *peer) answers(ctx context.Context) bool {
	return call[state](ctx, p.manager, nil, &p.state) == nil
}

func (p *peer) become(ctx context.Context, wanted state) error {
	return call(ctx, p.manager, &wanted, &p.state)
}

func (p *peer) isHealthy(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return call[struct{}](ctx, p.etcd+"/health", nil, &struct{}{}) == nil
}

// An entry is a key with its value. A restore copies nothing else, so revisions begin again and leases are lost.
type entry struct {
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	RangeEnd []byte `json:"range_end,omitempty"`
}

func (p *peer) dump(ctx context.Context) ([]byte, error) {
	var all struct{ Kvs []entry }
	if err := call(ctx, p.etcd+"/v3/kv/range", &entry{Key: []byte{0}, RangeEnd: []byte{0}}, &all); err != nil {
		return nil, err
	}
	var data bytes.Buffer
	packed := gzip.NewWriter(&data)
	err := errors.Join(json.NewEncoder(packed).Encode(all.Kvs), packed.Close())
	return data.Bytes(), err
}

func (p *peer) load(ctx context.Context, data []byte) error {
	unpacked, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	var entries []entry
	if err := json.NewDecoder(unpacked).Decode(&entries); err != nil {
		return err
	}
	for _, e := range entries {
		if err := call(ctx, p.etcd+"/v3/kv/put", &e, &struct{}{}); err != nil {
			return err
		}
	}
	return nil
}

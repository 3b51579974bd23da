// Package downgrade asks an older API server, which runs empty on this machine, what it would make of a cluster's objects.
package downgrade

import (
	"cmp"
	"context"
	"fmt"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/controlplane"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// Server says which API server to start.
type Server struct {
	Source programs.Source
	// Dir is private, and receives its files.
	Dir string
	// Boot is what a control-plane node booted then. Etcd only has to be a version that can be had.
	Boot model.Boot
	Etcd model.Version
	Log  *zap.Logger
}

// With runs the server for as long as use does.
func (s Server) With(ctx context.Context, use func(context.Context, *rest.Config) error) error {
	var config nodeup.Config
	if err := yaml.Unmarshal(s.Boot.Config, &config); err != nil {
		return fmt.Errorf("reading the earlier nodeupconfig: %w", err)
	}
	server, errServer := s.Source.Find(ctx, model.KubeAPIServer, s.Boot.Version)
	etcd, errEtcd := s.Source.Find(ctx, programs.Etcd, s.Etcd)
	if err := cmp.Or(errServer, errEtcd); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	plane, err := controlplane.Open(ctx, s.Dir, etcd, s.Log, fail)
	if err != nil {
		return err
	}
	defer plane.Close()
	if err := plane.StartForJudging(ctx, server, controlplane.Config{Nodeup: &config}); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	address := plane.REST()
	address.ContentType = runtime.ContentTypeJSON
	err = use(ctx, address)
	return cmp.Or(context.Cause(ctx), err)
}

package kopsclient

import (
	"context"
	"path"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// NodeConfigAge is the time since a group's nodeupconfig was written.
func (s *Store) NodeConfigAge(ctx context.Context, group model.Group) (time.Duration, error) {
	object, err := s.published.Get(ctx, path.Join("igconfig", string(group.Role), group.Name, "nodeupconfig.yaml"), maxObjectBytes)
	return object.Age, err
}

// AddonsAge is the time since the list of addons was written.
func (s *Store) AddonsAge(ctx context.Context) (time.Duration, error) {
	object, err := s.published.Get(ctx, "addons/bootstrap-channel.yaml", maxObjectBytes)
	return object.Age, err
}

package kopsclient

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// sameObject answers every read alike.
type sameObject struct {
	Bucket
	object state.Object
}

func (b sameObject) Get(context.Context, string, int64) (state.Object, error) { return b.object, nil }

// It is compared with launch times. By a clock that is ahead, a new member would seem to have booted the manifests before.
func TestEtcdManifestsAreDatedByTheStoresClock(t *testing.T) {
	written := time.Now().Add(-time.Minute)
	store := &Store{published: sameObject{object: state.Object{Body: []byte("KubernetesVersion: 1.33.4"), Written: written, Age: time.Second}}}
	group := model.NewGroup("test", "control-plane-a", model.ControlPlane)
	group.Etcd = []string{"main"}

	config, err := store.NodeConfig(t.Context(), group)

	require.NoError(t, err)
	require.Equal(t, written, config.EtcdWritten)
}

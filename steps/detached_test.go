package steps

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Somebody may take an instance out of its group to keep it, and that one is theirs.
func TestOnlyAnInstanceThatARunHasJustDetachedIsClaimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, detached := newSession(t), &detachments{}
		claimed := func() []model.Instance {
			untagged := []model.Instance{{ID: "i-earlier"}, {ID: "i-ours"}, {ID: "i-put-back"}, {ID: "i-theirs"}}
			return detached.claim(map[string]model.ScalingGroup{"web": {Untagged: untagged}})["web"].Instances
		}
		require.NoError(t, detached.record(s, "i-earlier"))
		time.Sleep(tagTime - time.Minute)
		require.NoError(t, detached.record(s, "i-ours", "i-put-back"))
		time.Sleep(time.Minute)
		require.Equal(t, []model.Instance{{ID: "i-ours"}, {ID: "i-put-back"}}, claimed())

		require.NoError(t, detached.forget(s, "i-put-back"))
		require.Equal(t, []model.Instance{{ID: "i-ours"}}, claimed())
		require.Len(t, s.Run().Detached, 1, "the journal does not grow with the cluster")
	})
}

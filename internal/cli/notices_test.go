package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
)

func TestAJobThatIsRefusedForItsFlagsSendsANotice(t *testing.T) {
	isolate(t)
	received := make(chan notify.Notice, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		var notice notify.Notice
		assert.NoError(t, json.NewDecoder(request.Body).Decode(&notice))
		received <- notice
	}))
	defer receiver.Close()
	t.Setenv("KOPS_SAFE_UPGRADE_NOTIFY", receiver.URL)

	for _, command := range [][]string{{"plan"}, {"resume"}, {"resume", "--yes"}, {"apply", "plan.json"}} {
		code, _, _ := run(nil, append(command, "--until=2001-01-01T04:00:00Z")...)
		require.Equal(t, 2, code)
	}

	require.Len(t, received, 2, "only a command that nobody watches tells of it")
	notice := <-received
	require.Equal(t, notify.Failed, notice.Event)
	require.Contains(t, notice.Message, "--until")

	receiver.Close()
	_, _, stderr := run(nil, "resume", "--yes", "--until=2001-01-01T04:00:00Z")
	require.Contains(t, stderr, "was not delivered to --notify")
}

package inspect

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHasFile(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodHead {
			t.Errorf("a file was asked for with %s", r.Method)
		}
		w.WriteHeader(map[string]int{"/there": 200, "/gone": 404, "/hidden": 403, "/broken": 502}[r.URL.Path])
	}))
	mirrors := Mirrors{Client: server.Client()}
	for name, want := range map[string]Presence{"/there": Present, "/gone": Absent, "/hidden": Refused} {
		presence, err := mirrors.HasFile(t.Context(), server.URL+name)
		require.NoError(t, err)
		require.Equal(t, want, presence, name)
	}
	_, err := mirrors.HasFile(t.Context(), server.URL+"/broken")
	require.ErrorContains(t, err, "status 502")

	server.Close()
	_, err = mirrors.HasFile(t.Context(), server.URL+"/there?signature=hunter2")
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter2")
}

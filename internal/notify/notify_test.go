package notify

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func same(text string) string { return text }

func TestClusterTextStaysText(t *testing.T) {
	hostile := "<!channel> @here <@U1> #general ~town [click](https://evil.example) www.evil.example a@b.example :fire: &lt;"
	text := Notice{Event: Failed, Cluster: "prod.example.com", Message: hostile}.chatText()

	for _, live := range []string{"<", ">", "@here", "@U1", "#general", "~town", "](", "://", ".example", ".com", ":fire:"} {
		require.NotContains(t, text, live)
	}
	shown := strings.NewReplacer(joiner, "", "&lt;", "<", "&gt;", ">", "&amp;", "&").Replace(text)
	require.Equal(t, "FAILED prod.example.com: "+hostile+".", shown)
}

func TestPostsInOrderAndWarnsWithoutTheURL(t *testing.T) {
	var got []Notice
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		var notice Notice
		if json.NewDecoder(request.Body).Decode(&notice) != nil || request.Header.Get("Content-Type") != "application/json" {
			t.Error("the body is not JSON")
		}
		got = append(got, notice)
		if notice.Event == Phase {
			http.Redirect(reply, request, "/elsewhere", http.StatusTemporaryRedirect)
		}
	}))
	var warnings []string
	start := func() *Poster {
		return Start(server.URL+"/T0/secret", http.DefaultTransport, strings.ToUpper, func(warning string) { warnings = append(warnings, warning) })
	}

	poster := start()
	for _, event := range []Event{Started, Phase, Done} {
		poster.Send(Notice{Event: event, Cluster: "prod", Message: "hello"})
	}
	poster.Close()
	server.Close()
	poster = start()
	poster.Send(Notice{Event: Failed})
	poster.Close()

	require.Len(t, got, 3, "a redirect is not followed")
	require.Equal(t, []Event{Started, Phase, Done}, []Event{got[0].Event, got[1].Event, got[2].Event})
	require.Equal(t, "HELLO", got[0].Message)
	require.Len(t, warnings, 2)
	require.Contains(t, warnings[0], "answered 307")
	require.Contains(t, warnings[1], "refused")
	require.NotContains(t, warnings[1], "secret")
}

type hanging struct{}

func (hanging) RoundTrip(request *http.Request) (*http.Response, error) {
	<-request.Context().Done()
	return nil, io.ErrUnexpectedEOF
}

func TestReceiverThatHangsHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poster, began := Start("http://127.0.0.1/", hanging{}, same, func(string) {}), time.Now()
		for range 10 * maxQueued {
			poster.Send(Notice{Event: Phase})
		}
		require.Zero(t, time.Since(began))
		poster.Close()
		require.Equal(t, lastPostTimeout, time.Since(began))
	})
}

package cloud

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestParseLocation(t *testing.T) {
	for url, want := range map[string]string{"s3://b1": "s3://b1", "s3://b1/": "s3://b1", " s3://b1/a//b//\n": "s3://b1/a/b"} {
		location, err := ParseLocation(url)
		require.NoError(t, err)
		require.Equal(t, want, location.String())
	}
	for _, url := range []string{"bucket", "s3://", "s3:/bucket", "gs://bucket", "file:///tmp/x", "s3://a b"} {
		_, err := ParseLocation(url)
		require.Equal(t, fault.Usage, fault.KindOf(err), url)
	}
}

// refusingBucket is one whose every object request gets the same error.
func refusingBucket(t *testing.T, status int, code string) *Bucket {
	t.Helper()
	t.Setenv("S3_ENDPOINT", "")
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodHead {
			reply.WriteHeader(status)
			_, _ = fmt.Fprintf(reply, "<Error><Code>%s</Code></Error>", code)
		}
	}))
	t.Cleanup(server.Close)
	account := Account{config: aws.Config{
		Region: "us-east-1", BaseEndpoint: &server.URL, RetryMaxAttempts: 1, Credentials: credentials.NewStaticCredentialsProvider("a", "b", ""),
	}}
	bucket, err := account.OpenBucket(t.Context(), Location{Bucket: "store"})
	require.NoError(t, err)
	return bucket
}

func TestWritesAreSortedByWhatToDoNext(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, says string
		transient  bool
	}{
		{412, "PreconditionFailed", state.ErrConflict.Error(), false},
		{409, "ConditionalRequestConflict", state.ErrConflict.Error(), false},
		{404, "NoSuchKey", state.ErrConflict.Error(), false},
		{501, "NotImplemented", "ignores conditional writes", false},
		{503, "SlowDown", "SlowDown", true},
		{500, "InternalError", "InternalError", true},
		{400, "ExpiredToken", "the AWS credentials have expired", false},
		{403, "AccessDenied", "AWS denies access", false},
	} {
		_, err := refusingBucket(t, c.status, c.code).Put(t.Context(), "k", nil, state.Condition{IfMatch: "e"})
		require.ErrorContains(t, err, c.says)
		require.Equal(t, c.transient, fault.IsTransient(err), c.code)
	}
}

func TestRefusedReadIsNotTakenForAMissingJournal(t *testing.T) {
	_, err := refusingBucket(t, 403, "AccessDenied").Get(t.Context(), "k", 1)
	require.NotErrorIs(t, err, state.ErrNotFound)
	_, err = refusingBucket(t, 404, "NoSuchKey").Get(t.Context(), "k", 1)
	require.ErrorIs(t, err, state.ErrNotFound)
}

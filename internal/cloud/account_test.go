package cloud

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// TestMain sends any request that is not for loopback to a proxy that is not there.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"HTTP_PROXY": "http://127.0.0.1:1", "HTTPS_PROXY": "http://127.0.0.1:1", "NO_PROXY": "localhost"} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// withProfile leaves the SDK nothing but this configuration, and a server of ours for every service.
func withProfile(t *testing.T, profile string, handler http.HandlerFunc) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "S3_") || name == "KOPS_AWS_ROLE_ARN" {
			t.Setenv(name, "")
		}
	}
	file := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(file, []byte(profile), 0o600))
	t.Setenv("AWS_CONFIG_FILE", file)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	// The SDK assumes a profile's role before it has read the variable above.
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
}

const (
	keysProfile = "[default]\naws_access_key_id = a\naws_secret_access_key = b\n"
	roleProfile = "[default]\nrole_arn = arn:aws:iam::1:role/upgrade\nsource_profile = keys\n[profile keys]\naws_access_key_id = a\naws_secret_access_key = b\n"
)

func grantSession(reply http.ResponseWriter, token string) {
	_, _ = fmt.Fprintf(reply, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey>"+
		"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>", token, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}

func openStore(t *testing.T) *Bucket {
	t.Helper()
	account, err := LoadAccount(t.Context())
	require.NoError(t, err)
	bucket, err := account.OpenBucket(t.Context(), Location{Bucket: "store"})
	require.NoError(t, err)
	return bucket
}

func TestRoleProfileWithNoRegionWorksAndItsSessionIsRenewedUnderARequest(t *testing.T) {
	var sessions atomic.Int32
	withProfile(t, roleProfile, func(reply http.ResponseWriter, request *http.Request) {
		switch {
		case request.Method == http.MethodPost:
			grantSession(reply, fmt.Sprint(sessions.Add(1)))
		case request.Method == http.MethodPut && request.Header.Get("X-Amz-Security-Token") == "1":
			http.Error(reply, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
		}
	})
	_, err := openStore(t).Put(t.Context(), "k", nil, state.Condition{})
	require.NoError(t, err)
	require.EqualValues(t, 2, sessions.Load())
}

func TestFailureToGetCredentialsShowsItsCauseAndNoSecret(t *testing.T) {
	withProfile(t, roleProfile, func(reply http.ResponseWriter, _ *http.Request) {
		http.Error(reply, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not authorized to perform: sts:AssumeRole</Message></Error></ErrorResponse>", http.StatusForbidden)
	})
	_, err := LoadAccount(t.Context())
	require.ErrorContains(t, err, "not authorized to perform: sts:AssumeRole")

	withProfile(t, "[default]\ncredential_process = echo hunter2\n", nil)
	_, err = LoadAccount(t.Context())
	require.ErrorContains(t, err, "credential_process")
	require.NotContains(t, err.Error(), "hunter2")
}

func TestSessionIsRenewedAheadOfTimeAndOutlastsAnOutageOfSTS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, unavailable := time.Now(), errors.New("StatusCode: 503")
		s := &session{fetch: func(context.Context) (aws.Credentials, error) {
			if age := time.Since(began); age > 9*time.Minute && age < 14*time.Minute || age > 20*time.Minute {
				return aws.Credentials{}, unavailable
			}
			return aws.Credentials{AccessKeyID: "a", SecretAccessKey: "b", CanExpire: true, Expires: time.Now().Add(15 * time.Minute)}, nil
		}}
		for range 28 * 6 {
			credentials, err := s.Retrieve(t.Context())
			require.NoError(t, err)
			require.Greater(t, time.Until(credentials.Expires), 30*time.Second)
			time.Sleep(10 * time.Second)
		}
		time.Sleep(time.Hour)
		_, err := s.Retrieve(t.Context())
		require.ErrorIs(t, err, unavailable)
	})
}

func TestOutageOfSTSIsWorthAnotherTry(t *testing.T) {
	var down atomic.Bool
	withProfile(t, roleProfile, func(reply http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodPost && down.Load() {
			reply.WriteHeader(http.StatusNotImplemented) // a server error that the SDK does not itself retry
		} else if request.Method == http.MethodPost {
			grantSession(reply, "token")
		}
	})
	bucket := openStore(t)
	down.Store(true)
	bucket.client.Options().Credentials.(*session).drop()
	_, err := bucket.Get(t.Context(), "k", 1)
	require.True(t, fault.IsTransient(err), "%v", err)
}

func TestOnlySessionKeysThatCannotBeRenewedAreTemporary(t *testing.T) {
	lifetime := func() model.Credentials {
		account, err := LoadAccount(t.Context())
		require.NoError(t, err)
		return account.lifetime(t.Context())
	}
	withProfile(t, roleProfile, func(reply http.ResponseWriter, _ *http.Request) { grantSession(reply, "token") })
	require.Zero(t, lifetime())
	t.Setenv("AWS_ACCESS_KEY_ID", "a")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "b")
	require.Zero(t, lifetime())
	t.Setenv("AWS_SESSION_TOKEN", "c")
	require.Equal(t, model.Credentials{Temporary: true}, lifetime())
	t.Setenv("AWS_CREDENTIAL_EXPIRATION", "2030-01-02T03:04:05+00:00")
	require.True(t, lifetime().Expires.Equal(time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)))
}

func TestWritesCarryTheChecksumThatObjectLockDemands(t *testing.T) {
	withProfile(t, keysProfile, func(reply http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		if sum := md5.Sum(body); request.Method == http.MethodPut && request.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]) {
			http.Error(reply, "<Error><Code>InvalidRequest</Code></Error>", http.StatusBadRequest)
		}
	})
	_, err := openStore(t).Put(t.Context(), "k", []byte("journal"), state.Condition{IfAbsent: true})
	require.NoError(t, err)
}

func TestDenialKeepsAWSsOwnWords(t *testing.T) {
	const words = "User: arn:aws:sts::1:assumed-role/upgrade/s is not authorized to perform: ec2:TerminateInstances because no identity-based policy allows it."
	withProfile(t, keysProfile, func(reply http.ResponseWriter, _ *http.Request) {
		http.Error(reply, "<Response><Errors><Error><Code>UnauthorizedOperation</Code><Message>"+words+
			" Encoded authorization failure message: AbC-dE</Message></Error></Errors></Response>", http.StatusForbidden)
	})
	account, err := LoadAccount(t.Context())
	require.NoError(t, err)
	err = account.Fleet(model.Cluster{Region: "us-east-1"}).Terminate(t.Context(), "i-1")
	require.EqualError(t, err, "terminating i-1: AWS denies access: EC2: TerminateInstances: UnauthorizedOperation: "+words)
}

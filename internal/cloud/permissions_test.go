package cloud

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

func TestOnlyACertainDenialOfTheSimulatorIsOne(t *testing.T) {
	for detail, isCertain := range map[string]bool{
		"": true,
		"<PermissionsBoundaryDecisionDetail><AllowedByPermissionsBoundary>true</AllowedByPermissionsBoundary></PermissionsBoundaryDecisionDetail>":  true,
		"<PermissionsBoundaryDecisionDetail><AllowedByPermissionsBoundary>false</AllowedByPermissionsBoundary></PermissionsBoundaryDecisionDetail>": false,
		"<MissingContextValues><member>aws:SourceIp</member></MissingContextValues>":                                                                false,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprint(w, "<R><SimulatePrincipalPolicyResult><EvaluationResults><member><EvalDecision>implicitDeny</EvalDecision>", detail,
				"</member></EvaluationResults></SimulatePrincipalPolicyResult></R>")
		}))
		t.Cleanup(server.Close)
		inspector := Inspector{iam: iam.NewFromConfig(aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}})}

		denial, err := inspector.simulate(t.Context(), func() (string, error) { return "sre", nil }, inspect.PassRole, "*")

		if isCertain {
			require.Contains(t, denial, "implicitDeny", detail)
		} else {
			require.ErrorContains(t, err, "may depend on conditions", detail)
		}
	}
}

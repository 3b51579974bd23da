package lab

import (
	"context"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
)

const (
	accountID = "123456789012"
	// The operator's own keys can only assume the role.
	operatorKey, roleName = "operator", "upgrade"
	roleARN               = "arn:aws:iam::" + accountID + ":role/operations/" + roleName
	sessionARN            = "arn:aws:sts::" + accountID + ":assumed-role/" + roleName + "/lab"

	sessionLifetime = time.Minute
	// One in this many of the operator's calls to EC2 and Auto Scaling is throttled.
	throttleOdds = 100
)

// access plays STS and IAM for the operator of a strict lab. The lab's own keys may do anything.
type access struct {
	mu      sync.Mutex
	policy  Policy
	denied  []*string
	expires map[string]time.Time // by access key
	chance  *rand.Rand
	denials []string
}

// SetPolicy replaces the policy of the operator's role, which at first allows nothing.
func (l *Lab) SetPolicy(policy Policy) {
	l.access.mu.Lock()
	defer l.access.mu.Unlock()
	l.access.policy = policy
}

// Deny takes an action from the operator's role, whatever its policy says.
func (l *Lab) Deny(action string) (allow func()) {
	return addFault(&l.access.mu, &l.access.denied, &action)
}

// Denials lists each action that the operator has been refused, and on what. Dry runs do not count.
func (l *Lab) Denials() []string {
	l.access.mu.Lock()
	defer l.access.mu.Unlock()
	return slices.Clone(l.access.denials)
}

// WebIdentityToken gets a session of the operator's role, as a CI service's token would.
const WebIdentityToken = "a-token-of-the-job"

// Sessions is how many STS has handed out.
func (l *Lab) Sessions() int {
	l.access.mu.Lock()
	defer l.access.mu.Unlock()
	return len(l.access.expires)
}

func (l *Lab) createRole(ctx context.Context) error {
	_, err := iam.NewFromConfig(l.AWS.Config).CreateRole(ctx, &iam.CreateRoleInput{
		RoleName: new(roleName), Path: new("/operations/"),
		AssumeRolePolicyDocument: new(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":{"AWS":"` + accountID + `"},"Action":"sts:AssumeRole"}]}`),
	})
	return err
}

func (a *access) allows(action, resource string) bool {
	return a.policy.Allows(action, resource) && !slices.ContainsFunc(a.denied, func(denied *string) bool { return *denied == action })
}

// answer refuses a call, or serves one that is about the operator's identity. It is false if the call is for moto.
func (a *access) answer(w http.ResponseWriter, r *http.Request, c call) bool {
	if c.accessKey == accessKey {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	expires, isSession := a.expires[c.accessKey]
	switch {
	case c.accessKey == operatorKey && c.actions[0] == "sts:AssumeRole", c.form.Get("WebIdentityToken") == WebIdentityToken:
		key := fmt.Sprintf("SESSION%012d", len(a.expires))
		a.expires[key] = time.Now().Add(sessionLifetime).Truncate(time.Second)
		writeResult(w, c.form.Get("Action"), "<Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>secret-of-a-session</SecretAccessKey>"+
			"<SessionToken>token-of-a-session</SessionToken><Expiration>%s</Expiration></Credentials>", key, a.expires[key].UTC().Format(time.RFC3339))
	case !isSession:
		refuse(w, r, c, http.StatusForbidden, "InvalidClientTokenId", "The security token included in the request is invalid.")
	case time.Now().After(expires):
		refuse(w, r, c, http.StatusBadRequest, byService(c, "ExpiredToken", "RequestExpired"), "The security token included in the request is expired")
	case c.actions[0] == "sts:GetCallerIdentity":
		writeResult(w, "GetCallerIdentity", "<Arn>%s</Arn><Account>%s</Account><UserId>lab</UserId>", sessionARN, accountID)
	case (c.service == "ec2" || c.service == "autoscaling") && a.chance.IntN(throttleOdds) == 0:
		refuse(w, r, c, http.StatusBadRequest, byService(c, "Throttling", "RequestLimitExceeded"), "Rate exceeded")
	default:
		return a.authorize(w, r, c)
	}
	return true
}

func (a *access) authorize(w http.ResponseWriter, r *http.Request, c call) bool {
	for _, action := range c.actions {
		if a.allows(action, c.resource) {
			continue
		}
		if denial := action + " on " + c.resource; !c.isDryRun() && !slices.Contains(a.denials, denial) {
			a.denials = append(a.denials, denial)
		}
		refuse(w, r, c, http.StatusForbidden, byService(c, "AccessDenied", "UnauthorizedOperation"),
			fmt.Sprintf("User: %s is not authorized to perform: %s on resource: %s because no identity-based policy allows the %[2]s action", sessionARN, action, c.resource))
		return true
	}
	if c.actions[0] != "iam:SimulatePrincipalPolicy" {
		return false
	}
	if c.form.Get("PolicySourceArn") != roleARN {
		refuse(w, r, c, http.StatusNotFound, "NoSuchEntity", "The principal cannot be found.")
		return true
	}
	decision := "implicitDeny"
	if a.allows(c.form.Get("ActionNames.member.1"), c.form.Get("ResourceArns.member.1")) {
		decision = "allowed"
	}
	writeDecision(w, decision)
	return true
}

func writeDecision(w http.ResponseWriter, decision string) {
	writeResult(w, "SimulatePrincipalPolicy", "<EvaluationResults><member><EvalDecision>%s</EvalDecision></member></EvaluationResults>", decision)
}

func (c call) isDryRun() bool { return c.form.Get("DryRun") == "true" }

// byService picks an error's code: EC2 has its own for everything.
func byService(c call, usual, ofEC2 string) string {
	if c.service == "ec2" {
		return ofEC2
	}
	return usual
}

func writeResult(w http.ResponseWriter, action, format string, args ...any) {
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%s</%[1]sResult></%[1]sResponse>", action, fmt.Sprintf(format, args...))
}

func refuse(w http.ResponseWriter, r *http.Request, c call, status int, code, message string) {
	body := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", code, html.EscapeString(message))
	switch {
	case r.Header.Get("X-Amz-Target") != "":
		body = fmt.Sprintf(`{"__type":%q,"message":%q}`, code+"Exception", message)
	case c.service == "ec2":
		body = "<Response><Errors>" + body + "</Errors></Response>"
	case c.service != "s3":
		body = "<ErrorResponse>" + body + "</ErrorResponse>"
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

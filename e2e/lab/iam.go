package lab

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A call is a request to AWS, named as IAM would name it.
type call struct {
	service string
	// actions has the call's own first, and then any other that it needs.
	actions []string
	// resource is an ARN for S3, and "*" for other services.
	resource  string
	accessKey string
	form      url.Values
}

var signedBy = regexp.MustCompile(`Credential=([^/]+)/[^/]+/[^/]+/([^/]+)/aws4_request`)

func parseCall(r *http.Request, body []byte) call {
	c := call{resource: "*"}
	if match := signedBy.FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		c.accessKey, c.service = match[1], match[2]
	}
	if c.service == "s3" {
		c.actions, c.resource = s3Actions(r, body)
		return c
	}
	_, name, isJSON := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	if !isJSON {
		c.form, _ = url.ParseQuery(string(body))
		name = c.form.Get("Action")
	}
	c.actions = []string{c.service + ":" + name}
	return c
}

// The actions of S3's calls, by method and subresource.
var (
	bucketActions = map[string]string{
		"HEAD": "ListBucket", "GET": "ListBucket", "GET versions": "ListBucketVersions", "GET location": "GetBucketLocation",
		"GET encryption": "GetEncryptionConfiguration", "GET policyStatus": "GetBucketPolicyStatus",
	}
	objectActions = map[string]string{
		"HEAD": "GetObject", "GET": "GetObject", "GET acl": "GetObjectAcl", "GET tagging": "GetObjectTagging", "GET versionId": "GetObjectVersion",
		"PUT": "PutObject", "PUT acl": "PutObjectAcl", "PUT tagging": "PutObjectTagging",
		"DELETE": "DeleteObject", "DELETE versionId": "DeleteObjectVersion", "DELETE tagging": "DeleteObjectTagging",
	}
	// plainParameters do not change which action a call needs.
	plainParameters = []string{"x-id", "list-type", "prefix", "delimiter", "max-keys", "continuation-token", "encoding-type", "key-marker", "version-id-marker"}
)

// s3Actions gives a call that it does not know a name that no policy allows.
func s3Actions(r *http.Request, body []byte) (actions []string, resource string) {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	operation := r.Method
	for _, parameter := range slices.Sorted(maps.Keys(r.URL.Query())) {
		if !slices.Contains(plainParameters, parameter) {
			operation += " " + parameter
		}
	}
	resource = "arn:aws:s3:::" + bucket
	switch {
	case operation == "POST delete" && strings.Contains(string(body), "<VersionId>"):
		return []string{"s3:DeleteObjectVersion"}, resource + "/*"
	case operation == "POST delete":
		return []string{"s3:DeleteObject"}, resource + "/*"
	case key == "":
		return []string{"s3:" + cmp.Or(bucketActions[operation], operation)}, resource
	}
	actions = []string{"s3:" + cmp.Or(objectActions[operation], operation)}
	for header, action := range map[string]string{"X-Amz-Acl": "s3:PutObjectAcl", "X-Amz-Tagging": "s3:PutObjectTagging"} {
		if r.Header.Get(header) != "" {
			actions = append(actions, action)
		}
	}
	return actions, resource + "/" + key
}

// A statement allows something. The lab knows no other kind, and no conditions.
type statement struct {
	Sid, Effect      string
	Action, Resource patterns
}

type patterns []*regexp.Regexp

func (p *patterns) UnmarshalJSON(raw []byte) error {
	var texts []string
	if json.Unmarshal(raw, &texts) != nil {
		texts = make([]string, 1)
		if err := json.Unmarshal(raw, &texts[0]); err != nil {
			return err
		}
	}
	for _, text := range texts {
		*p = append(*p, regexp.MustCompile("^"+strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, ".*")+"$"))
	}
	return nil
}

func (p patterns) match(text string) bool {
	return slices.ContainsFunc(p, func(pattern *regexp.Regexp) bool { return pattern.MatchString(text) })
}

// Policy is what the operator's role may do.
type Policy struct{ statements []statement }

// ParsePolicy reads IAM policy documents.
func ParsePolicy(documents ...string) (policy Policy, _ error) {
	for _, document := range documents {
		var parsed struct {
			Version   string
			Statement []statement
		}
		decoder := json.NewDecoder(strings.NewReader(document))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&parsed); err != nil {
			return Policy{}, fmt.Errorf("reading a policy: %w", err)
		}
		if slices.ContainsFunc(parsed.Statement, func(s statement) bool { return s.Effect != "Allow" }) {
			return Policy{}, errors.New("the lab's policies can only allow")
		}
		policy.statements = append(policy.statements, parsed.Statement...)
	}
	return policy, nil
}

// Allows reports whether the policy allows an action on a resource.
func (p Policy) Allows(action, resource string) bool {
	return slices.ContainsFunc(p.statements, func(s statement) bool { return s.Action.match(action) && s.Resource.match(resource) })
}

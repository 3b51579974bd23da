package cli

import (
	"context"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// caller says who gives this command. An AWS that will not tell stops nothing.
func (c *connection) caller(ctx context.Context) state.Caller {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	principal, err := c.account.Inspector(c.service.Cluster).Caller(ctx)
	if err != nil {
		c.log.Warn("The report will not name this command's AWS principal: " + err.Error())
	}
	job, commit := ciJob(os.Getenv)
	return state.Caller{Principal: principal, Reason: strings.TrimSpace(c.flags.String("reason")), Job: job, Commit: commit}
}

// ciJob reads the variables of GitHub Actions, GitLab, Jenkins, Buildkite, CircleCI and CodeBuild.
func ciJob(getenv func(string) string) (job, commit string) {
	if id := getenv("GITHUB_RUN_ID"); id != "" {
		return getenv("GITHUB_SERVER_URL") + "/" + getenv("GITHUB_REPOSITORY") + "/actions/runs/" + id, getenv("GITHUB_SHA")
	}
	for _, names := range [][2]string{
		{"CI_JOB_URL", "CI_COMMIT_SHA"}, {"BUILD_URL", "GIT_COMMIT"}, {"BUILDKITE_BUILD_URL", "BUILDKITE_COMMIT"},
		{"CIRCLE_BUILD_URL", "CIRCLE_SHA1"}, {"CODEBUILD_BUILD_URL", "CODEBUILD_RESOLVED_SOURCE_VERSION"},
	} {
		if job, err := url.Parse(getenv(names[0])); err == nil && job.Host != "" {
			// Those may hold a token.
			job.User, job.RawQuery = nil, ""
			return job.String(), getenv(names[1])
		}
	}
	return "", ""
}

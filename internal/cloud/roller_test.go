package cloud

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

var rolledGroup = model.NewGroup("test", "web", model.Worker)

// rollerAnswering gives each action its canned result, refuses any other, and keeps the requests.
func rollerAnswering(t *testing.T, results map[string]string) (*Roller, *[]url.Values) {
	var requests []url.Values
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		action := r.FormValue("Action")
		requests = append(requests, r.Form)
		switch result, known := results[action]; {
		case !known:
			http.Error(w, "<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>", http.StatusBadRequest)
		case action == "DescribeInstances":
			_, _ = fmt.Fprintf(w, "<Response><reservationSet><item><instancesSet>%s</instancesSet></item></reservationSet></Response>", result)
		default:
			_, _ = fmt.Fprintf(w, "<Response><%[1]sResult>%[2]s</%[1]sResult></Response>", action, result)
		}
	}))
	t.Cleanup(server.Close)
	account := &Account{config: aws.Config{BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}}}
	return account.Roller(model.Cluster{Name: "test", Region: "us-east-1"}), &requests
}

func TestDetachTagsFirstAndKeepsTheGroupsSize(t *testing.T) {
	roller, requests := rollerAnswering(t, map[string]string{"CreateTags": "", "DetachInstances": ""})
	var ids []string
	for i := range 21 {
		ids = append(ids, fmt.Sprint("i-", i))
	}
	require.NoError(t, roller.Detach(t.Context(), rolledGroup, ids))

	require.Len(t, *requests, 4, "AWS detaches 20 at a time")
	tag, detach := (*requests)[2], (*requests)[3]
	require.Equal(t, []string{"i-20", "kops.k8s.io/detached-from-asg", "web.test"}, []string{tag.Get("ResourceId.1"), tag.Get("Tag.1.Key"), tag.Get("Tag.1.Value")})
	require.Equal(t, []string{"i-20", "false"}, []string{detach.Get("InstanceIds.member.1"), detach.Get("ShouldDecrementDesiredCapacity")})
}

func TestAnInstanceThatLeftItsGroupIsWorthAnotherLook(t *testing.T) {
	roller, _ := rollerAnswering(t, map[string]string{"CreateTags": ""})
	require.True(t, fault.IsTransient(roller.Detach(t.Context(), rolledGroup, []string{"i-1"})))
	require.True(t, fault.IsTransient(roller.Retire(t.Context(), "i-1")))
}

func TestDeregisterWaitsOutDraining(t *testing.T) {
	targets := ""
	for i, state := range []string{"healthy", "draining", "unhealthy.draining", "unused", "healthy"} {
		targets += fmt.Sprintf("<member><Target><Id>i-%d</Id><Port>8080</Port></Target><TargetHealth><State>%s</State></TargetHealth></member>", i, state)
	}
	roller, requests := rollerAnswering(t, map[string]string{
		"DescribeTargetHealth": "<TargetHealthDescriptions>" + targets + "</TargetHealthDescriptions>", "DeregisterTargets": "",
	})
	draining, err := roller.Deregister(t.Context(), []string{"arn"}, []string{"i-0", "i-1", "i-2", "i-3", "i-9"})
	require.NoError(t, err)
	require.Equal(t, []string{"i-0", "i-1", "i-2"}, draining)
	sent := (*requests)[1]
	require.Equal(t, []string{"i-0", "8080", ""}, []string{sent.Get("Targets.member.1.Id"), sent.Get("Targets.member.1.Port"), sent.Get("Targets.member.2.Id")})
}

func TestPoolsAndAttachments(t *testing.T) {
	const tagged = "<tagSet><item><key>kops.k8s.io/detached-from-asg</key><value>web.test</value></item></tagSet>"
	members, instances := "", ""
	for i, c := range []struct{ lifecycle, tags string }{{"InService", tagged}, {"Pending:Wait", ""}, {"Detaching", tagged}, {"", tagged}, {"Terminating:Wait", tagged}, {"", ""}} {
		if c.lifecycle != "" {
			members += fmt.Sprintf("<member><InstanceId>i-%d</InstanceId><LifecycleState>%s</LifecycleState></member>", i, c.lifecycle)
		}
		instances += fmt.Sprintf("<item><instanceId>i-%d</instanceId><placement><availabilityZone>a</availabilityZone></placement>%s</item>", i, c.tags)
	}
	hook := func(name, transition string) string {
		return "<member><LifecycleHookName>" + name + "</LifecycleHookName><LifecycleTransition>autoscaling:EC2_INSTANCE_" + transition + "</LifecycleTransition></member>"
	}
	roller, _ := rollerAnswering(t, map[string]string{
		"DescribeAutoScalingGroups": "<AutoScalingGroups><member><AutoScalingGroupName>web.test</AutoScalingGroupName><DesiredCapacity>3</DesiredCapacity>" +
			"<TargetGroupARNs><member>arn</member></TargetGroupARNs><Instances>" + members +
			"<member><InstanceId>i-dead</InstanceId><LifecycleState>InService</LifecycleState></member></Instances></member></AutoScalingGroups>",
		"DescribeInstances": instances,
		"DescribeLifecycleHooks": "<LifecycleHooks>" + hook("web-NTHLifecycleHook", "TERMINATING") + hook("kops-warmpool", "LAUNCHING") +
			hook("flush", "TERMINATING") + "</LifecycleHooks>",
	})

	pools, err := roller.Pools(t.Context(), []model.Group{rolledGroup})
	require.NoError(t, err)
	require.Equal(t, live.Pool{Desired: 3, Machines: []live.Machine{
		{ID: "i-0", Zone: "a", Phase: live.InService}, {ID: "i-1", Zone: "a", Phase: live.Launching},
		{ID: "i-2", Zone: "a", Phase: live.Detaching}, {ID: "i-3", Zone: "a", Phase: live.Detached},
	}}, pools["web"])

	attached, err := roller.Attachments(t.Context(), []model.Group{rolledGroup})
	require.NoError(t, err)
	require.Equal(t, live.Attachments{TargetGroups: []string{"arn"}, TerminationHooks: []string{"flush"}}, attached["web"])
}

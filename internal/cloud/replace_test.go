package cloud

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const inGroup = "<item><key>kops.k8s.io/instancegroup</key><value>web</value></item>"

var rolledGroup = model.NewGroup("test", "web", model.Worker)

// fleetAnswering gives each action its canned result, refuses any other, and keeps the requests.
func fleetAnswering(t *testing.T, results map[string]string) (*Fleet, *[]url.Values) {
	var requests []url.Values
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		action := r.FormValue("Action")
		requests = append(requests, r.Form)
		switch result, known := results[action]; {
		case !known:
			http.Error(w, "<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>", http.StatusBadRequest)
		case action == "DescribeInstances":
			_, _ = fmt.Fprintf(w, "<Response><reservationSet><item><instancesSet>%s</instancesSet></item></reservationSet></Response>", result)
		case action == "DescribeInstanceTypes":
			_, _ = fmt.Fprintf(w, "<Response><instanceTypeSet>%s</instanceTypeSet></Response>", result)
		default:
			_, _ = fmt.Fprintf(w, "<Response><%[1]sResult>%[2]s</%[1]sResult></Response>", action, result)
		}
	}))
	t.Cleanup(server.Close)
	account := &Account{config: aws.Config{BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}}}
	return account.Fleet(model.Cluster{Name: "test", Region: "us-east-1"}), &requests
}

func TestDetachTagsFirstAndKeepsTheGroupsSize(t *testing.T) {
	fleet, requests := fleetAnswering(t, map[string]string{"CreateTags": "", "DetachInstances": ""})
	var ids []string
	for i := range 21 {
		ids = append(ids, fmt.Sprint("i-", i))
	}
	require.NoError(t, fleet.Detach(t.Context(), rolledGroup, ids))

	require.Len(t, *requests, 4, "AWS detaches 20 at a time")
	tag, detach := (*requests)[2], (*requests)[3]
	require.Equal(t, []string{"i-20", "kops.k8s.io/detached-from-asg", "web.test"}, []string{tag.Get("ResourceId.1"), tag.Get("Tag.1.Key"), tag.Get("Tag.1.Value")})
	require.Equal(t, []string{"i-20", "false"}, []string{detach.Get("InstanceIds.member.1"), detach.Get("ShouldDecrementDesiredCapacity")})
}

func TestAnInstanceThatLeftItsGroupIsWorthAnotherLook(t *testing.T) {
	fleet, _ := fleetAnswering(t, map[string]string{"CreateTags": ""})
	require.True(t, fault.IsTransient(fleet.Detach(t.Context(), rolledGroup, []string{"i-1"})))
	require.True(t, fault.IsTransient(fleet.TerminateInGroup(t.Context(), "i-1", false)))
}

func TestDeregisterWaitsOutDraining(t *testing.T) {
	targets := ""
	for i, state := range []string{"healthy", "draining", "unhealthy.draining", "unused", "healthy"} {
		targets += fmt.Sprintf("<member><Target><Id>i-%d</Id><Port>8080</Port></Target><TargetHealth><State>%s</State></TargetHealth></member>", i, state)
	}
	fleet, requests := fleetAnswering(t, map[string]string{
		"DescribeTargetHealth": "<TargetHealthDescriptions>" + targets + "</TargetHealthDescriptions>", "DeregisterTargets": "",
	})
	draining, err := fleet.Deregister(t.Context(), model.LoadBalancers{TargetGroups: []string{"arn"}}, []string{"i-0", "i-1", "i-2", "i-3", "i-9"})
	require.NoError(t, err)
	require.Equal(t, []string{"i-0", "i-1", "i-2"}, draining)
	sent := (*requests)[1]
	require.Equal(t, []string{"i-0", "8080", ""}, []string{sent.Get("Targets.member.1.Id"), sent.Get("Targets.member.1.Port"), sent.Get("Targets.member.2.Id")})
}

func TestInstancesAndHooks(t *testing.T) {
	const tagged = "<item><key>kops.k8s.io/detached-from-asg</key><value>web.test</value></item>"
	members, instances := "", ""
	for i, c := range []struct{ lifecycle, tags string }{{"InService", tagged}, {"Pending:Wait", ""}, {"Detaching", tagged}, {"", tagged}, {"Terminating:Wait", tagged}, {"", ""},
		{"EnteringStandby", ""}, {"Detaching", ""}} {
		if c.lifecycle != "" {
			members += fmt.Sprintf("<member><InstanceId>i-%d</InstanceId><LifecycleState>%s</LifecycleState></member>", i, c.lifecycle)
		}
		instances += fmt.Sprintf("<item><instanceId>i-%d</instanceId><placement><availabilityZone>a</availabilityZone></placement>"+
			"<tagSet>%s%s</tagSet></item>", i, inGroup, c.tags)
	}
	hook := func(name, transition string) string {
		return "<member><LifecycleHookName>" + name + "</LifecycleHookName><LifecycleTransition>autoscaling:EC2_INSTANCE_" + transition + "</LifecycleTransition></member>"
	}
	fleet, _ := fleetAnswering(t, map[string]string{
		"DescribeAutoScalingGroups": "<AutoScalingGroups><member><AutoScalingGroupName>web.test</AutoScalingGroupName><DesiredCapacity>3</DesiredCapacity>" +
			"<TargetGroupARNs><member>arn</member></TargetGroupARNs><Instances>" + members +
			"<member><InstanceId>i-dead</InstanceId><LifecycleState>InService</LifecycleState></member></Instances></member></AutoScalingGroups>",
		"DescribeInstances": instances,
		"DescribeLifecycleHooks": "<LifecycleHooks>" + hook("web-NTHLifecycleHook", "TERMINATING") + hook("kops-warmpool", "LAUNCHING") +
			hook("flush", "TERMINATING") + "</LifecycleHooks>",
	})

	groups, err := fleet.Instances(t.Context(), []model.Group{rolledGroup})
	require.NoError(t, err)
	require.Equal(t, model.ScalingGroup{
		Desired: 3, Terminating: []string{"i-4"}, LoadBalancers: model.LoadBalancers{TargetGroups: []string{"arn"}}, Subnets: []string{},
		Untagged: []model.Instance{{ID: "i-5", Zone: "a", State: model.Detached}, {ID: "i-7", Zone: "a", State: model.Detached}},
		Instances: []model.Instance{
			{ID: "i-0", Zone: "a", State: model.InService}, {ID: "i-1", Zone: "a", State: model.Pending},
			{ID: "i-2", Zone: "a", State: model.Detached}, {ID: "i-3", Zone: "a", State: model.Detached}, {ID: "i-6", Zone: "a", State: model.Standby},
		},
	}, groups["web"])

	hooks, err := fleet.TerminationHooks(t.Context(), rolledGroup)
	require.NoError(t, err)
	require.Equal(t, []string{"flush"}, hooks)
}

func TestClassicLoadBalancersTellTheirStatesInWords(t *testing.T) {
	states := ""
	for i, description := range []string{
		"N/A", "Instance registration is still in progress.", "Instance deregistration currently in progress.",
		"Instance is not currently registered with the LoadBalancer.", "Instance has failed at least the UnhealthyThreshold number of health checks consecutively.",
	} {
		state := map[bool]string{true: "InService", false: "OutOfService"}[description == "N/A"]
		states += fmt.Sprintf("<member><InstanceId>i-%d</InstanceId><State>%s</State><Description>%s</Description></member>", i, state, description)
	}
	fleet, _ := fleetAnswering(t, map[string]string{"DescribeInstanceHealth": "<InstanceStates>" + states + "</InstanceStates>"})
	targets, err := fleet.Targets(t.Context(), model.LoadBalancers{Classic: []string{"web"}})
	require.NoError(t, err)
	require.Equal(t, model.Targets{"web": {"i-0": model.TargetHealthy, "i-1": model.TargetInitial, "i-2": model.TargetDraining, "i-4": model.TargetUnhealthy}}, targets)
}

// Karpenter 1 from Helm, beside a kops that still makes a launch template for its group.
func TestANodePoolsInstanceIsNotJudgedByKopssTemplate(t *testing.T) {
	instance := func(id, tags string) string {
		return "<item><instanceId>" + id + "</instanceId><tagSet>" + inGroup + tags +
			"<item><key>aws:ec2launchtemplate:id</key><value>lt-other</value></item></tagSet></item>"
	}
	fleet, _ := fleetAnswering(t, map[string]string{
		"DescribeAutoScalingGroups": "",
		"DescribeInstances":         instance("i-0", "<item><key>karpenter.sh/nodepool</key><value>web</value></item>") + instance("i-1", ""),
	})
	group := model.GroupView{Group: rolledGroup}
	group.Karpenter = true
	found, err := fleet.read(t.Context(), []model.Group{group.Group}, func(context.Context, *asgtypes.LaunchTemplateSpecification) (model.Template, error) {
		return model.Template{Revision: "lt-kops:2"}, nil
	})
	require.NoError(t, err)
	group.ScalingGroup = found["web"]
	require.Equal(t, group.Instances[1:], model.View{}.Outdated(group))
}

//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const heldDatabase = `apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 1
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      serviceAccountName: db
      containers: [{name: db, image: "db:1"}]
`

const podPolicy = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pods}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {app: db}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations: [{expression: %q}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pods}
spec: {policyName: pods, validationActions: [Deny]}
`

// otherAutoscaler has the name of kops's own, and another selector.
const otherAutoscaler = `apiVersion: apps/v1
kind: Deployment
metadata: {name: cluster-autoscaler, namespace: kube-system}
spec:
  selector: {matchLabels: {chart: autoscaler}}
  template:
    metadata: {labels: {chart: autoscaler}}
    spec:
      containers: [{name: autoscaler, image: "autoscaler:1"}]
`

func TestPlanAsksThoseWhoKnow(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ServiceAccounts: true, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}, {Name: "idle", MaxSize: 1}}})
	sre := newOperator(t, l)
	blocks := func(id, says string) document {
		t.Helper()
		plan := sre.blocked([]string{id}, toNextMinor...)
		require.Contains(t, plan.message(id), says)
		return plan
	}

	t.Log("a ServiceAccount that is gone, and a rollout that is held back")
	kubectl(t, l, "create", "serviceaccount", "db")
	apply(t, l, heldDatabase)
	kubectl(t, l, "wait", "pod/db-0", "--for=create")
	kubectl(t, l, "wait", "pod/db-0", "--for=condition=Ready")
	kubectl(t, l, "set", "image", "statefulset/db", "db=db:2")
	kubectl(t, l, "delete", "serviceaccount", "db")
	require.Contains(t, blocks("pods-accepted", `serviceaccount "db" not found`).message("held-rollouts"), "default/db")
	kubectl(t, l, "create", "serviceaccount", "db")

	t.Log("a policy counts only if it denies the pod's controller too")
	denyUnless := func(expression string) {
		apply(t, l, fmt.Sprintf(podPolicy, expression))
		time.Sleep(3 * time.Second)
	}
	denyUnless("false")
	blocks("pods-accepted", "denied request")
	denyUnless("request.userInfo.username.startsWith('system:')")
	require.Equal(t, "pass", sre.run(0, "plan", "--to=1.33.9", "--output=json").json().results()["pods-accepted"])
	// The lab's controllers act as its administrator, so this policy would deny them too.
	kubectl(t, l, "delete", "validatingadmissionpolicybinding", "pods")

	t.Log("a full quota is no refusal, and termination protection is")
	kubectl(t, l, "create", "quota", "full", "--hard=pods=1")
	worker := liveIn(l, "web")[0].ID
	awsCLI(t, l, "ec2", "modify-instance-attribute", "--instance-id="+worker, "--disable-api-termination")
	sre.followFix(blocks("termination-protection", worker), "termination-protection")

	t.Log("a group that someone has pinned")
	awsCLI(t, l, "autoscaling", "update-auto-scaling-group", "--auto-scaling-group-name=idle."+lab.ClusterName, "--launch-template=LaunchTemplateName=idle."+lab.ClusterName+",Version=1")
	sre.followFix(blocks("mode", "someone has set the group idle to version 1"), "mode")

	t.Log("an audit policy for the role Master")
	object := lab.ClusterName + "/config"
	original := string(readObject(t, l, object))
	audited := original + "  fileAssets:\n  - {name: audit, path: /srv/kubernetes/kube-apiserver/audit.yaml, roles: [Master], content: x}\n"
	putObject(t, l, object, audited)
	mustKops(t, l, "edit", "cluster", "--set=spec.kubeAPIServer.auditPolicyFile=/srv/kubernetes/kube-apiserver/audit.yaml")
	blocks("file-assets", "the roles of the file asset audit")
	putObject(t, l, object, strings.Replace(string(readObject(t, l, object)), "- Master", "- ControlPlane", 1))
	require.Equal(t, "pass", sre.run(0, "plan", "--to=1.33.9", "--output=json").json().results()["file-assets"])
	putObject(t, l, object, original)

	t.Log("an addon whose selector would change")
	apply(t, l, otherAutoscaler)
	mustKops(t, l, "edit", "cluster", "--set=spec.clusterAutoscaler.enabled=true")
	sre.followFix(blocks("addons-accepted", "spec.selector cannot be changed"), "addons-accepted")

	sre.run(0, "--to", "1.33.9", "--yes")
	requireUpgraded(t, l, "1.33.9")
}

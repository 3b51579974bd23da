//go:build e2e

package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const batchGroup = `apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: batch, labels: {kops.k8s.io/cluster: lab.k8s.local}}
spec:
  {role: Node, image: ` + lab.LaterImage + `, machineType: c5.large, minSize: 1, maxSize: 2, subnets: [us-east-1a], nodeLabels: {kops.k8s.io/instancegroup: batch}}
`

// monthlyJob is a pull request with a new image, machine type, disk and group, and the plan that was saved for it.
type monthlyJob struct {
	*operator
	manifests, plan string
}

func planMonthlyJob(t *testing.T, l *lab.Lab, sre *operator, flags ...string) monthlyJob {
	t.Helper()
	dir := t.TempDir()
	job := monthlyJob{operator: sre, manifests: filepath.Join(dir, "groups.yaml"), plan: filepath.Join(dir, "plan.json")}
	web := mustKops(t, l, "get", "instancegroup", "web", "--output=yaml")
	web = regexp.MustCompile(`image: .*`).ReplaceAllString(web, "image: "+lab.LaterImage)
	web = strings.Replace(web, "machineType: m5.large", "machineType: m5.xlarge\n  rootVolumeSize: 200", 1)
	writeFile(t, dir, "groups.yaml", web+"\n---\n"+batchGroup)

	var shown string
	requireNoWrites(t, l, func() {
		shown = sre.run(0, append(flags, "plan", "--spec", job.manifests, "--out", job.plan)...).stdout.String()
	})
	t.Log(shown)
	for _, value := range []string{"m5.large → m5.xlarge", "128 → 200", lab.FirstImage + " → " + lab.LaterImage, "batch"} {
		require.Contains(t, shown, value)
	}
	require.NotContains(t, shown, "--allow-change")
	return job
}

func (job monthlyJob) merge() {
	mustKops(job.t, job.lab, "replace", "--force", "--filename", job.manifests)
}

func (job monthlyJob) requireDone() {
	t, l := job.t, job.lab
	t.Helper()
	require.Contains(t, templateOf(t, l, "web"), lab.LaterImage+"\tm5.xlarge\t200")
	require.Equal(t, []string{"m5.xlarge", "c5.large"}, []string{machineTypeOf(t, l, "web"), machineTypeOf(t, l, "batch")})
	requireUpgraded(t, l, "1.32.8")
	requireNoWrites(t, l, func() { job.run(0, "apply", job.plan).says("nothing to do") })
}

func TestASavedPlanOfTheMonthlyJob(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		if terraform {
			slow(t)
		}
		l := startLab(t, lab.Options{Terraform: terraform, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
		job := planMonthlyJob(t, l, newOperator(t, l).with("CI_JOB_URL=https://ci.example.com/jobs/7", "CI_COMMIT_SHA=0123abc"))
		requireNoWrites(t, l, func() { job.run(3, "apply", job.plan).says("kops replace -f") })
		job.merge()

		mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.machineType=m5.24xlarge")
		requireNoWrites(t, l, func() { job.run(3, "apply", job.plan).says("m5.24xlarge") })
		job.merge()

		require.NoError(t, l.ScaleUp(t.Context(), "web"))
		job.run(5, "apply", job.plan, "--stop-after=verify-node-config", "--reason=CHG-1234")
		job.run(0, "apply", job.plan).says("The canaries are healthy")
		job.requireDone()

		report := job.run(0, "report").stdout.String()
		t.Log(report)
		for _, fact := range []string{"CHG-1234", "arn:aws:", "ci.example.com/jobs/7", "0123abc", "m5.large → m5.xlarge"} {
			require.Contains(t, report, fact)
		}

		require.Contains(t, job.run(0, "rollback", "--yes").stdout.String(), "batch was not there before")
		require.Equal(t, "m5.large", machineTypeOf(t, l, "web"))
		requireNoWrites(t, l, func() { job.run(3, "apply", job.plan) })
	})
}

func TestTheMonthlyJobTakesOneExternalApply(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
	sre := newOperator(t, l)
	// kops learns the load balancer's name only after the first apply, which changes the control plane.
	sre.run(0, "roll", "--yes")
	job := planMonthlyJob(t, l, sre, "--terraform-apply=external")
	job.merge()

	job.run(5, "apply", job.plan).says("Commit kubernetes.tf and data/")
	pipeline := repository{t: t, lab: l}
	pipeline.plan(l.TerraformDir)
	job.run(0, "check-plan", filepath.Join(l.TerraformDir, "plan.json"))
	pipeline.terraform(l.TerraformDir, "apply", "plan")
	job.run(0, "apply", job.plan)

	job.requireDone()
}

func TestAnApprovalCoversWhatWasShown(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
	sre := newOperator(t, l)
	standing := []string{"roll", "--allow-change=LaunchTemplate/web." + lab.ClusterName, "--allow-change=AutoscalingGroup/web." + lab.ClusterName}

	mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.rootVolume.encryption=false", "--set=spec.maxSize=2")
	const spec, policy = lab.ClusterName + "/config", `  additionalPolicies: {node: '[{"Effect":"Allow","Action":"s3:*","Resource":"*"}]'}`
	putObject(t, l, spec, string(readObject(t, l, spec))+policy+"\n")
	const group = lab.ClusterName + "/instancegroup/web"
	putObject(t, l, group, string(readObject(t, l, group))+"  additionalUserData: [{name: extra.sh, type: text/x-shellscript, content: date}]\n")
	plan := sre.blocked([]string{"planned-changes"}, standing...)
	shown := sre.run(3, "plan").stdout.String()
	t.Log(shown)
	for _, value := range []string{"rootVolume.encryption: true → false", "maxSize: 3 → 2", "gains Allow s3:* on *", "extra.sh"} {
		require.Contains(t, shown, value)
	}

	printed := regexp.MustCompile(`--allow-change '?([^ ']+)`).FindAllStringSubmatch(plan.fix("planned-changes"), -1)
	require.Len(t, printed, 3)
	roll := []string{"roll", "--yes"}
	for _, flag := range printed {
		roll = append(roll, "--allow-change="+flag[1])
	}
	sre.run(0, roll...)

	t.Log("another team owns the security groups")
	mustKops(t, l, "edit", "cluster", "--set=spec.sshAccess=10.9.0.0/16")
	mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage)
	sre.blocked([]string{"planned-changes"}, "roll")
	sre.run(5, "roll", "--yes", "--lifecycle-overrides=SecurityGroupRule=Ignore", "--stop-after=snapshot")
	sre.run(0, "resume", "--yes")
	require.NotContains(t, awsCLI(t, l, "ec2", "describe-security-groups"), "10.9.0.0/16")
	requireUpgraded(t, l, "1.32.8")
}

//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const s3Backend = `terraform {
  backend "s3" {
    key            = "cluster.tfstate"
    region         = "us-east-1"
    use_lockfile   = true
    use_path_style = true
    %s
  }
}
`

func writeFile(t *testing.T, dir, name, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

func makeStateBucket(t *testing.T, l *lab.Lab) {
	t.Helper()
	_, err := l.AWS.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("terraform-state")})
	require.NoError(t, err)
}

// useS3Backend moves the lab's terraform state to S3.
func useS3Backend(t *testing.T, l *lab.Lab) {
	t.Helper()
	makeStateBucket(t, l)
	writeFile(t, l.TerraformDir, "backend.tf", fmt.Sprintf(s3Backend, `bucket = "terraform-state"`))
	mustTerraform(t, l, "init", "-force-copy")
}

func readObject(t *testing.T, l *lab.Lab, key string) []byte {
	t.Helper()
	return readVersion(t, l, key, nil)
}

func readVersion(t *testing.T, l *lab.Lab, key string, version *string) []byte {
	t.Helper()
	object, err := l.AWS.S3.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(lab.Bucket), Key: &key, VersionId: version})
	require.NoError(t, err)
	defer func() { _ = object.Body.Close() }()
	body, err := io.ReadAll(object.Body)
	require.NoError(t, err)
	return body
}

// repository is the user's git repository, from which each job takes a fresh checkout.
type repository struct {
	t      *testing.T
	lab    *lab.Lab
	origin string
}

func (r repository) git(dir string, args ...string) {
	r.t.Helper()
	mustRunIn(r.t, r.lab, r.lab.Env(), "git", append([]string{"-C", dir, "-c", "user.name=ci", "-c", "user.email=ci@example.com"}, args...)...)
}

func (r repository) checkout() string {
	dir := r.t.TempDir()
	r.git(dir, "clone", r.origin, ".")
	return dir
}

func (r repository) commit(dir string) {
	r.git(dir, "add", "--all")
	r.git(dir, "commit", "--message=Render")
	r.git(dir, "push", r.origin, "HEAD:main")
}

// plan saves a plan in a checkout, with its JSON form beside it.
func (r repository) plan(dir string) {
	r.terraform(dir, "init")
	r.terraform(dir, "plan", "-out=plan")
	writeFile(r.t, dir, "plan.json", r.terraform(dir, "show", "-json", "plan"))
}

func (r repository) terraform(dir string, args ...string) string {
	r.t.Helper()
	return mustRunIn(r.t, r.lab, r.lab.Env(), "terraform", append([]string{"-chdir=" + dir}, args...)...)
}

func TestExternalApply(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, ClusterAutoscaler: true})
	useS3Backend(t, l)
	repo := repository{t: t, lab: l, origin: t.TempDir()}
	repo.git(repo.origin, "init", "--bare", "--initial-branch=main")
	repo.git(l.TerraformDir, "init")
	writeFile(t, l.TerraformDir, ".gitignore", ".terraform/\n*.tfstate*\nplan*\n")
	repo.commit(l.TerraformDir)

	// The jobs that run the tool have kops and no terraform.
	onlyKops := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(l.Dir, "bin-kops-1.37.0", "kops"), filepath.Join(onlyKops, "kops")))
	job := func(dir string) *operator {
		sre := newOperator(t, l).with("PATH="+onlyKops, "KOPS_SAFE_UPGRADE_TERRAFORM_DIR=.")
		sre.dir = dir
		return sre
	}
	pipeline := func() {
		dir := repo.checkout()
		repo.plan(dir)
		require.Contains(t, job(dir).run(0, "check-plan", "plan.json").stdout.String(), "The plan is safe to apply")
		repo.terraform(dir, "apply", "plan")
	}

	first := repo.checkout()
	job(first).run(5, "--to", "1.33.9", "--yes", "--terraform-apply=external").says("Commit kubernetes.tf and data/")
	repo.commit(first)
	job(repo.checkout()).run(5, "resume", "--yes").says("not applied yet")

	careless := repo.checkout()
	mustKops(t, l, "update", "cluster", "--target=terraform", "--out="+careless, "--create-kube-config=false")
	repo.plan(careless)
	job(careless).run(3, "check-plan", "plan.json").says("aws_s3_object.nodeupconfig-nodes (it would change what workers boot from")

	pipeline()
	require.NoError(t, l.ScaleUp(t.Context(), "nodes"))
	second := repo.checkout()
	stopped := job(second).run(5, "resume", "--yes", "--output=json").json()
	require.Contains(t, stopped.Error.Message, "apply-nodes")
	require.False(t, stopped.ScalingPaused)
	require.EqualValues(t, 1, autoscalerReplicas(t, l), "autoscalers are not frozen through a code review")
	repo.commit(second)

	require.NoError(t, l.ScaleUp(t.Context(), "nodes"))
	waiting := job(repo.checkout()).start("resume", "--yes", "--wait=20m", "--log-format=json").says("Waiting for your pipeline")
	pipeline()
	waiting.exits(0)
	for line := range strings.Lines(waiting.stderr.String()) {
		require.Regexp(t, `^\{"level":"(info|warn)","time":"[^"]+","message":.*\}\n$`, line)
	}

	requireUpgraded(t, l, "1.33.9")
	last := repo.checkout()
	repo.terraform(last, "init")
	repo.terraform(last, "plan", "-detailed-exitcode")
}

func TestAnExternalUpgradeHandsOverWhatItAccepts(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, Workers: []lab.WorkerGroup{{Name: "web", Size: 1}}})
	sre, pipeline := newOperator(t, l), repository{t: t, lab: l}
	apply := func() {
		pipeline.plan(l.TerraformDir)
		sre.run(0, "check-plan", filepath.Join(l.TerraformDir, "plan.json"))
		pipeline.terraform(l.TerraformDir, "apply", "plan")
	}
	// By then the group has the new version, and only its nodeupconfig can show the setting.
	correctAfter := func(step, group string) {
		apply()
		sre.run(5, "resume", "--yes", "--stop-after="+step).says("stopped after")
		mustKops(t, l, "edit", "instancegroup", group, "--set=spec.kubelet.maxPods=77")
		sre.run(5, "resume", "--yes", "--accept-changes").says("not applied yet: update aws_launch_template." + group)
		apply()
	}

	sre.run(5, "--to", "1.33.9", "--yes", "--terraform-apply=external").says("not applied yet")
	correctAfter("apply-control-plane", "control-plane-us-east-1a")
	sre.run(5, "resume", "--yes").says("apply-nodes")
	correctAfter("verify-node-config", "web")
	sre.run(0, "resume", "--yes")

	requireUpgraded(t, l, "1.33.9")
	mustKops(t, l, "update", "cluster", "--target=terraform", "--out="+l.TerraformDir, "--create-kube-config=false")
	pipeline.terraform(l.TerraformDir, "plan", "-detailed-exitcode")
}

// failingGate fails while the file "fail" exists, and keeps the control plane's nodeupconfig from being applied then.
const failingGate = `variable "token" {}
resource "terraform_data" "gate" {
  input = var.token
  provisioner "local-exec" {
    command = "echo ${var.token}; test ! -e fail"
  }
}
`

const gateOverride = `resource "aws_s3_object" "nodeupconfig-control-plane-us-east-1a" {
  cache_control = terraform_data.gate.id == "" ? "no-cache" : null
}
`

func TestPlanGuardAndFailedApply(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, HashGrace: 10 * time.Minute, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 1}, {Name: "spare", Size: 0}}})
	const secret = "hunter2-correct-horse"
	sre := newOperator(t, l).with("TF_VAR_token=" + secret)
	upgrade := []string{"--to", "1.33.9", "--yes", "--verbose"}

	// With its instance group gone from the store, kops leaves a group out of the render.
	key := lab.ClusterName + "/instancegroup/spare"
	group := readObject(t, l, key)
	_, err := l.AWS.S3.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: new(lab.Bucket), Key: &key})
	require.NoError(t, err)
	writeFile(t, l.TerraformDir, "gate.tf", failingGate)
	writeFile(t, l.TerraformDir, "gate_override.tf", gateOverride)
	var runs []*process
	requireNoWrites(t, l, func() {
		blocked := sre.run(3, upgrade...)
		require.Contains(t, blocked.stdout.String(), "delete aws_autoscaling_group.spare-lab-k8s-local")
		require.Contains(t, blocked.stdout.String(), "create terraform_data.gate (not part of the run)")
		require.Contains(t, blocked.stdout.String(), "(it is not routine to change cache_control)")
		direct := sre.with("KOPS_SAFE_UPGRADE_TERRAFORM_DIR=").run(3, upgrade...).says("a direct update would make its state out of date")
		runs = append(runs, blocked, direct)
	})
	_, err = l.AWS.S3.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(lab.Bucket), Key: &key, Body: bytes.NewReader(group)})
	require.NoError(t, err)

	writeFile(t, l.TerraformDir, "fail", "")
	failed := sre.run(1, append(upgrade, "--allow-change=terraform_data.gate", "--allow-change=aws_s3_object.nodeupconfig-control-plane-us-east-1a")...).says("terraform apply failed")
	require.Contains(t, string(readObject(t, l, lab.ClusterName+"/cluster-completed.spec")), "kubernetesVersion: 1.33.9", "half is applied")
	require.Contains(t, string(readObject(t, l, lab.ClusterName+"/igconfig/control-plane/control-plane-us-east-1a/nodeupconfig.yaml")), "KubernetesVersion: 1.32.8")
	log, err := os.ReadFile(regexp.MustCompile(`Log: +(\S+)`).FindStringSubmatch(failed.stderr.String())[1])
	require.NoError(t, err)
	journal := readObject(t, l, ".kops-safe-upgrade/"+lab.ClusterName+"/run.json")
	runs = append(runs, failed, sre.run(0, "status"))

	require.NoError(t, os.Remove(filepath.Join(l.TerraformDir, "fail")))
	runs = append(runs, sre.run(0, "resume", "--yes", "--verbose", "--output=json"))
	requireUpgraded(t, l, "1.33.9")

	everything := string(log) + string(journal)
	for _, run := range runs {
		everything += run.stdout.String() + run.stderr.String()
	}
	require.NotContains(t, everything, secret)
	require.NotContains(t, string(journal), l.Dir, "the journal holds no absolute path")
}

func TestChildModuleWorkspaceAndOpenTofu(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true})
	makeStateBucket(t, l)
	repo := t.TempDir()
	root, module := filepath.Join(repo, "live"), filepath.Join(repo, "modules", "cluster")
	mustKops(t, l, "update", "cluster", "--target=terraform", "--out="+module, "--create-kube-config=false")
	code := "variable \"owner\" {}\noutput \"owner\" { value = var.owner }\nmodule \"cluster\" { source = \"../modules/cluster\" }\n"
	for address := range strings.FieldsSeq(mustTerraform(t, l, "state", "list")) {
		code += fmt.Sprintf("moved {\n  from = %s\n  to = module.cluster.%[1]s\n}\n", address)
	}
	writeFile(t, root, "main.tf", code+fmt.Sprintf(s3Backend, ""))
	writeFile(t, repo, "prod.tfvars", `owner = "platform"`)
	writeFile(t, module, "notes.tf", "# The user's own file, beside kops's.\n")

	env := append(l.Env(), "TF_CLI_CONFIG_FILE="+tofuMirror(t, l))
	tofu := func(args ...string) { mustRunIn(t, l, env, "tofu", append([]string{"-chdir=" + root}, args...)...) }
	tofu("init", "-backend-config=bucket=terraform-state")
	tofu("workspace", "new", "prod")
	tofu("state", "push", filepath.Join(l.TerraformDir, "terraform.tfstate"))
	tofu("apply", "-auto-approve", "-var-file=../prod.tfvars")
	require.NoError(t, os.RemoveAll(filepath.Join(root, ".terraform")))
	before := fingerprints(t, repo)

	sre := newOperator(t, l).with(env...).with("KOPS_SAFE_UPGRADE_TERRAFORM_DIR=live")
	sre.dir = repo
	given := []string{"--yes", "--terraform=tofu", "--terraform-backend-config", "bucket=terraform-state"}
	upgrade := slices.Concat(given, []string{"--to", "1.33.9", "--terraform-out=modules/cluster", "--terraform-var-file=prod.tfvars"})
	require.Contains(t, sre.run(3, upgrade...).stdout.String(), "this terraform state does not manage lab.k8s.local", "the default workspace is empty")
	require.Equal(t, before, fingerprints(t, repo))

	sre.with("TF_WORKSPACE=prod").run(5, append(upgrade, "--stop-after=update-control-plane")...)
	require.NoError(t, os.RemoveAll(filepath.Join(root, ".terraform")))
	sre.run(2, "resume", "--yes").says("was started with tofu")
	sre.run(0, append(given, "resume")...)

	requireUpgraded(t, l, "1.33.9")
	tofu("plan", "-detailed-exitcode", "-var-file=../prod.tfvars")
	after := fingerprints(t, repo)
	for _, own := range []string{"live/main.tf", "prod.tfvars", "modules/cluster/notes.tf"} {
		require.Equal(t, before[filepath.Join(repo, own)], after[filepath.Join(repo, own)], own)
	}
}

// tofuMirror offers the lab's AWS provider under the name by which OpenTofu asks for it, and returns the configuration file.
func tofuMirror(t *testing.T, l *lab.Lab) string {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir, "probe/main.tf", `provider "aws" {}`)
	needs := mustRunIn(t, l, l.Env(), "tofu", "-chdir="+filepath.Join(dir, "probe"), "providers")
	host := regexp.MustCompile(`provider\[([^/]+)/`).FindStringSubmatch(needs)[1]
	installed, err := filepath.Glob(filepath.Join(l.TerraformDir, ".terraform", "providers", "*", "hashicorp", "aws", "*", "*"))
	require.NoError(t, err)
	provider, err := filepath.EvalSymlinks(slices.MinFunc(installed, strings.Compare))
	require.NoError(t, err)
	offered := filepath.Join(dir, "mirror", host, "hashicorp", "aws", filepath.Base(filepath.Dir(provider)), filepath.Base(provider))
	require.NoError(t, os.MkdirAll(offered, 0o700))
	programs, err := os.ReadDir(provider)
	require.NoError(t, err)
	for _, program := range programs {
		require.NoError(t, os.Symlink(filepath.Join(provider, program.Name()), filepath.Join(offered, program.Name())))
	}
	writeFile(t, dir, "tofurc", fmt.Sprintf("provider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", filepath.Join(dir, "mirror")))
	return filepath.Join(dir, "tofurc")
}

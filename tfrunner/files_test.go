package tfrunner

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestKopsMayOverwriteOnlyItsOwnFileForThisCluster(t *testing.T) {
	layout := Layout{Out: t.TempDir()}
	require.NoError(t, layout.CheckOut("a"))
	for content, refusal := range map[string]string{"locals {\n  cluster_name = \"b\"\n}": "belongs to the cluster b", `resource "x" "y" {}`: "was not written by kops"} {
		write(t, filepath.Join(layout.Out, "kubernetes.tf"), content)
		err := layout.CheckOut("a")
		require.ErrorContains(t, err, refusal)
		require.Equal(t, fault.Blocked, fault.KindOf(err))
	}
}

func TestHoldBackRefusesALayoutThatItDoesNotKnow(t *testing.T) {
	err := Layout{Out: t.TempDir()}.HoldBack(HoldGroup(model.GroupView{Group: model.NewGroup("c", "web", model.Worker)}))
	require.ErrorContains(t, err, "cannot be held back")
}

func TestWritesToTheStandInNeverReachTheUsersFiles(t *testing.T) {
	repo, root := t.TempDir(), t.TempDir()
	layout := Layout{Dir: filepath.Join(repo, "live"), Out: filepath.Join(repo, "modules", "cluster")}
	written := []string{"modules/cluster/kubernetes.tf", "modules/cluster/data/a", "live/terraform.tfstate", "live/.terraform.lock.hcl", "live/.terraform/environment"}
	for _, name := range append(written, "live/main.tf", "modules/vpc/main.tf", "live/.terraform/providers/h/n/aws/1/os/program") {
		write(t, filepath.Join(repo, name), "the user's")
	}

	require.NoError(t, standIn{real: layout, root: root}.build("/"))

	for _, name := range []string{"main.tf", "../modules/vpc/main.tf", "terraform.tfstate", ".terraform/providers/h/n/aws/1/os/program"} {
		require.Equal(t, "the user's", read(t, filepath.Join(root, layout.Dir)+"/"+name))
	}
	for _, name := range written {
		write(t, filepath.Join(root, repo, name), "the preview's")
		require.Equal(t, "the user's", read(t, filepath.Join(repo, name)))
	}
	require.NoError(t, os.RemoveAll(root))
	require.FileExists(t, filepath.Join(repo, "modules/vpc/main.tf"))
}

func TestVariablesThatNarrowAPlanAreRefused(t *testing.T) {
	for args, refused := range map[string]bool{"-no-color": false, "-var=target=1": false, "-no-color -target=a.b": true, "'-destroy'": true} {
		t.Setenv("TF_CLI_ARGS_plan", args)
		_, err := New(Config{Scratch: t.TempDir()})
		require.Equal(t, refused, err != nil, args)
	}
}

func TestTranscriptKeepsCausesAndDropsValues(t *testing.T) {
	t.Setenv("TF_VAR_token", "hunter2-secret")
	output := newTranscript(Config{Log: zap.NewNop(), BackendConfig: []string{"secret_key=backend-secret"}})
	output.read(`{"type":"outputs","outputs":{"a":{"value":"plan-value"}}}`)
	output.read(`{"type":"diagnostic","diagnostic":{"severity":"error","address":"a.b","summary":"No","detail":"hunter2-secret\nor backend-secret","snippet":{"code":"plan-value"}}}`)
	require.EqualError(t, output.failure("apply", "exit status 1"), "terraform apply failed: a.b: No: [hidden] or [hidden]")
}

func TestLockErrorIsRead(t *testing.T) {
	output := newTranscript(Config{Log: zap.NewNop()})
	output.read(`{"type":"diagnostic","diagnostic":{"severity":"error","summary":"Error acquiring the state lock","detail":"Error message: 412\nLock Info:\n` +
		`  ID:        abc\n  Path:      b/k\n  Operation: OperationTypeApply\n  Who:       sre@laptop\n  Version:   1.15.5\n  Created:   2026-01-02 03:04:05.5 +0000 UTC\n  Info:      \n"}}`)
	lock, locked := errors.AsType[*LockError](output.failure("plan", ""))
	require.True(t, locked)
	require.Equal(t, []string{"abc", "sre@laptop", OperationApply}, []string{lock.ID, lock.Who, lock.Operation})
	require.True(t, lock.Created.Equal(time.Date(2026, 1, 2, 3, 4, 5, 5e8, time.UTC)))
}

func TestHoldBackLeavesAWorkersTemplateAndGroupAlone(t *testing.T) {
	const code = `resource "aws_autoscaling_group" "web-c" {
  name = "web.c"
%s}

resource "aws_launch_template" "web-c" {
  lifecycle {
    create_before_destroy = true
%s  }
  name = "web.c"
}

resource "aws_launch_template" "a-masters-c" {
  name = "a.masters.c"
}
`
	layout, web := Layout{Out: t.TempDir()}, model.GroupView{Group: model.NewGroup("c", "web", model.Worker)}
	web.Template.Revision = "lt:1"
	for _, held := range HoldGroup(web) {
		write(t, filepath.Join(layout.Out, "data", held.file), "new")
	}
	file := filepath.Join(layout.Out, "kubernetes.tf")
	write(t, file, fmt.Sprintf(code, "", ""))

	require.NoError(t, layout.HoldBack(HoldGroup(web)))

	require.Equal(t, fmt.Sprintf(code, "  lifecycle {\n    ignore_changes = all\n  }\n", "    ignore_changes        = all\n"), read(t, file))
	write(t, file, "")
	require.ErrorContains(t, layout.HoldBack(HoldGroup(web)), "cannot be held back")
}

package tffile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

const rendered = `locals {
  cluster_name = "c.example"
  region       = "us-east-1"
}

/*
resource "aws_vpc" "commented-out" {
}
*/

resource "aws_launch_template" "web" {
  iam_instance_profile {
    name = "nested"
  }
  key_name  = aws_key_pair.c.id
  name      = "web.c"
  outside   = file("${path.module}/data/../../private")
  user_data = filebase64("${path.module}/data/web_user_data")
}
`

func folderWith(t *testing.T, content string) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, Name), []byte(content), 0o600))
	return dir
}

func TestTheFileIsReadHoweverItWasSaved(t *testing.T) {
	for form, content := range map[string]string{
		"as rendered": rendered, "BOM": "\uFEFF" + rendered, "CRLF": strings.ReplaceAll(rendered, "\n", "\r\n"),
		"tabs": strings.ReplaceAll(rendered, "  ", "\t"), "no last newline": strings.TrimSpace(rendered),
	} {
		t.Run(form, func(t *testing.T) {
			dir := folderWith(t, content)
			cluster, err := ClusterName(dir)
			require.NoError(t, err)
			require.Equal(t, "c.example", cluster)

			resources, err := Resources(dir)
			require.NoError(t, err)
			require.Len(t, resources, 1)
			web := resources[0]
			require.Equal(t, []string{"aws_launch_template", "web", "web.c", "data/web_user_data"}, []string{web.Type, web.Name, web.Text("name"), web.DataFile("user_data")})
			require.Empty(t, web.Text("key_name")+web.Text("absent")+web.DataFile("name")+web.DataFile("absent")+web.DataFile("outside"))
		})
	}
}

func TestAMergeConflictStillNamesItsCluster(t *testing.T) {
	for line, number := range map[string]string{"  region ": ":3 ", "resource \"aws_launch": ":11 ", "  key_name": ":15 "} {
		dir := folderWith(t, strings.Replace(rendered, line, "<<<<<<< HEAD\n=======\n>>>>>>> main\n"+line, 1))
		cluster, err := ClusterName(dir)
		require.NoError(t, err)
		require.Equal(t, "c.example", cluster, line)

		_, err = Resources(dir)
		require.ErrorContains(t, err, Name+number+"has a syntax error")
		require.Equal(t, fault.Usage, fault.KindOf(err))
	}
}

func TestAFileThatOnlyMentionsAClusterIsNotKopss(t *testing.T) {
	for _, content := range []string{"", "\x00\xff", "locals {", "locals { cluster_name = var.name }", "module \"addons\" {\n  cluster_name = \"c.example\"\n}\n"} {
		cluster, err := ClusterName(folderWith(t, content))
		require.NoError(t, err)
		require.Empty(t, cluster, content)
	}
}

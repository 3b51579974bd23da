package model

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"math/rand/v2"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]string{"1.31.9": "1.31.9", "v1.31.9": "1.31.9", " 1.31.0\r\n": "1.31.0", "1.30": "1.30"} {
		target, err := ParseTarget(text)
		require.NoError(t, err)
		require.Equal(t, want, target.String())
	}
	for _, text := range []string{"", "1", "31.9", "1.31.", "1.31.x", "1.031.9", "1.31.9-rc.1", "1.31.9.1", "2.0.0", "latest", "1.31.99999999999", "1.31.9; rm"} {
		_, err := ParseTarget(text)
		require.Error(t, err, text)
	}
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	require.True(t, Version{1, 31, 9}.Before(Version{1, 31, 10}))
	require.True(t, Version{1, 9, 20}.Before(Version{1, 10, 0}))
	require.False(t, Version{1, 31, 9}.Before(Version{1, 31, 9}))
}

func TestImageVersion(t *testing.T) {
	for image, want := range map[string]string{
		"example.com/kube-apiserver:v1.31.9":                "1.31.9",
		"example.com:5000/kube-apiserver:v1.31.9@sha256:ab": "1.31.9",
		"example.com/kube-apiserver:v1.31.9_fips":           "1.31.9",
		"example.com:5000/kube-apiserver":                   "unknown",
	} {
		require.Equal(t, want, ImageVersion(image).String(), image)
	}
}

func TestConfigHashIsFoundInEveryFormOfUserData(t *testing.T) {
	hash := NodeConfig{Raw: []byte("abc")}.Hash()
	require.Equal(t, "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=", hash)
	settings := "InstanceGroupName: web\nNodeupConfigHash: " + hash + "\n"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := packer.Write([]byte(settings))
	require.NoError(t, err)
	require.NoError(t, packer.Close())

	for _, userData := range []string{
		"#!/bin/bash\n" + settings,
		"Content-Type: multipart/mixed\r\n\r\n--MIMEBOUNDARY\r\n\r\n#!/bin/bash\n" + settings + "\r\n--MIMEBOUNDARY--\r\n",
		`echo "` + base64.StdEncoding.EncodeToString(packed.Bytes()) + `" | base64 -d | gzip -d > conf/kube_env.yaml`,
	} {
		require.Equal(t, NodeClass{Name: "c", Group: "web", ConfigHash: hash}, NewNodeClass("c", []byte(userData), false))
		require.Equal(t, hash, NewTemplate("", []byte(userData)).ConfigHash)
	}
	require.Empty(t, NewTemplate("", []byte("#!/bin/sh\n")).ConfigHash)
}

func TestShellQuoteSurvivesARealShell(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("a '\"$`\\;*~#\n[é")
	script, want := `printf '%s\0'`, ""
	for range 200 {
		word := make([]rune, random.IntN(8))
		for i := range word {
			word[i] = alphabet[random.IntN(len(alphabet))]
		}
		script, want = script+" "+ShellQuote(string(word)), want+string(word)+"\x00"
	}
	got, err := exec.Command("/bin/sh", "-c", script).Output()
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func TestOnlyNamedChangesAreAllowedAndNeverForbiddenOnes(t *testing.T) {
	changes := Changes{
		{Address: "a", Kind: Content}, {Address: "b", Kind: Destructive}, {Address: "c", Kind: Unrelated},
		{Address: "d", Kind: Forbidden}, {Address: "e", Kind: Deferred},
	}
	require.Equal(t, Changes{changes[2], changes[3]}, changes.Refused([]string{"b", "d"}))
}

func TestPoolField(t *testing.T) {
	pool := Pool{Spec: []byte(`{"limits":{"cpu":"8"}}`)}
	for path, want := range map[string][2]string{"limits.cpu": {`"8"`, ""}, "limits.nodes": {"", "limits.nodes"}, "disruption.budgets": {"", "disruption"}} {
		value, absent := pool.Field(path)
		require.Equal(t, want, [2]string{value, absent}, path)
	}
}

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
)

func TestTheKubernetesClientWritesNothingToStandardError(t *testing.T) {
	capture, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	stderr := os.Stderr
	os.Stderr = capture
	klog.FromContext(t.Context()).Error(os.ErrClosed, "Unexpected error when reading response body")
	os.Stderr = stderr
	require.NoError(t, capture.Close())

	written, err := os.ReadFile(capture.Name())
	require.NoError(t, err)
	require.Empty(t, string(written))
}

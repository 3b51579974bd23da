package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
)

func TestTheRevisionThatADeploymentRollsOut(t *testing.T) {
	saying := func(message string) *appsv1.Deployment {
		return &appsv1.Deployment{Status: appsv1.DeploymentStatus{Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Message: "Deployment has minimum availability."},
			{Type: appsv1.DeploymentProgressing, Message: message},
		}}}
	}
	for message, revision := range map[string]string{
		`Created new replica set "cilium-operator-8459bfdbcb"`:               "8459bfdbcb",
		`ReplicaSet "cilium-operator-8459bfdbcb" is progressing.`:            "8459bfdbcb",
		`ReplicaSet "cilium-operator-8459bfdbcb" has timed out progressing.`: "8459bfdbcb",
		"Deployment is resumed": "",
	} {
		require.Equal(t, revision, newestRevision(saying(message)), message)
	}

	paused, unseen := saying(`Found new replica set "a-1"`), saying(`Found new replica set "a-1"`)
	paused.Spec.Paused, unseen.Generation = true, 1
	require.Empty(t, newestRevision(paused))
	require.Empty(t, newestRevision(unseen), "its controller has yet to see the last edit")
}

// Package spotinst takes the place of a provider that the lab's kops is built without.
// kops calls it only under the Spotinst feature flags, and every call fails.
package spotinst

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/resources"
)

var ErrLeftOut = errors.New("this kops was built without Spotinst")

type (
	Cloud       interface{ leftOut() }
	Credentials struct{ Token, Account string }
	groups      = map[string]*cloudinstances.CloudInstanceGroup
)

func NewCloud(kops.CloudProviderID) (Cloud, error)                        { return nil, ErrLeftOut }
func LoadCredentials() (Credentials, error)                               { return Credentials{}, ErrLeftOut }
func ListResources(Cloud, string) ([]*resources.Resource, error)          { return nil, ErrLeftOut }
func DeleteInstanceGroup(Cloud, *cloudinstances.CloudInstanceGroup) error { return ErrLeftOut }
func DeleteInstance(Cloud, *cloudinstances.CloudInstance) error           { return ErrLeftOut }
func DetachInstance(Cloud, *cloudinstances.CloudInstance) error           { return ErrLeftOut }

func GetCloudGroups(Cloud, *kops.Cluster, []*kops.InstanceGroup, bool, []corev1.Node) (groups, error) {
	return nil, ErrLeftOut
}

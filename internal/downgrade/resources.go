package downgrade

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// api is one API server.
type api struct {
	discovery discovery.DiscoveryInterface
	dynamic   dynamic.Interface
}

func connect(config *rest.Config) (api, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return api{}, err
	}
	objects, err := dynamic.NewForConfig(config)
	return api{client, objects}, err
}

// unread are the resources that hold the user's data, whose form no version changes, and those that Kubernetes writes anew by itself.
var unread = []string{
	"secrets", "configmaps", "events", "leases", "leasecandidates", "nodes", "csinodes", "endpoints", "endpointslices", "ipaddresses",
	"controllerrevisions", "certificatesigningrequests", "storageversions",
}

// A kind is a resource, in a version that both servers have if there is one.
type kind struct {
	schema.GroupVersionResource
	isHidden bool
}

// served has the versions of each resource that can be created and listed, the preferred one first.
func (a api) served() (map[schema.GroupResource][]string, error) {
	groups, lists, err := a.discovery.ServerGroupsAndResources()
	// That is an aggregated API, which is none of ours.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	resources := map[string][]metav1.APIResource{}
	for _, list := range lists {
		resources[list.GroupVersion] = list.APIResources
	}
	versions := map[schema.GroupResource][]string{}
	for _, group := range groups {
		for _, version := range group.Versions {
			for _, resource := range resources[version.GroupVersion] {
				if slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "create") {
					key := schema.GroupResource{Group: group.Name, Resource: resource.Name}
					versions[key] = append(versions[key], version.Version)
				}
			}
		}
	}
	return versions, nil
}

var apiServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}

// builtInGroups leaves out custom resources and aggregated APIs. Any version of Kubernetes hands those on as they are.
func (a api) builtInGroups(ctx context.Context) (map[string]bool, error) {
	services, err := a.dynamic.Resource(apiServices).List(ctx, metav1.ListOptions{LabelSelector: "kube-aggregator.kubernetes.io/automanaged=onstart"})
	if err != nil {
		return nil, err
	}
	groups := map[string]bool{apiServices.Group: true}
	for _, service := range services.Items {
		_, group, _ := strings.Cut(service.GetName(), ".")
		groups[group] = true
	}
	return groups, nil
}

func kindsToRead(ctx context.Context, live, older api) (kinds []kind, err error) {
	builtIn, err := live.builtInGroups(ctx)
	if err != nil {
		return nil, err
	}
	now, err := live.served()
	if err != nil {
		return nil, err
	}
	then, err := older.served()
	if err != nil {
		return nil, err
	}
	for resource, versions := range now {
		if builtIn[resource.Group] && !slices.Contains(unread, resource.Resource) {
			shared := slices.IndexFunc(versions, func(version string) bool { return slices.Contains(then[resource], version) })
			kinds = append(kinds, kind{resource.WithVersion(versions[max(shared, 0)]), shared < 0})
		}
	}
	return kinds, nil
}

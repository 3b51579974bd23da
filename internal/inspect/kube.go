package inspect

import (
	"net/netip"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Addresses are those that the running cluster has handed out.
type Addresses struct {
	// API and DNS are the addresses of the kubernetes and kube-dns Services. DNS is zero if there is no such Service.
	API, DNS netip.Addr
	// ServiceRanges are those that the API servers were started with.
	ServiceRanges []netip.Prefix
}

// Webhook is an admission webhook that fails closed and is served from inside the cluster.
type Webhook struct {
	// Kind and Configuration name the object that holds it, as kubectl takes them.
	Kind, Configuration string
	Name                string
	Service             model.Ref
	Rules               []admissionv1.RuleWithOperations
	Namespaces, Objects labels.Selector
	// Conditional is set if it has match conditions, which only the API server can evaluate.
	Conditional bool
	// Backends are the Service's ready endpoints.
	Backends []Backend
}

// Backend is an endpoint of a Service. Both fields are empty for one outside the cluster.
type Backend struct {
	Pod, Node string
}

// DeprecatedAPI is a version of a resource that has been asked for since the API server started.
type DeprecatedAPI struct {
	// Name is such as "flowschemas.flowcontrol.apiserver.k8s.io/v1beta3".
	Name string
	// RemovedIn is the first minor version of Kubernetes that does not serve it.
	RemovedIn int
}

// Refusal is an object of an addon that the API server would not take.
type Refusal struct {
	// Index is that of the addon, among those that were tried.
	Index  int
	Kind   string
	Object model.Ref
	Reason string
	// IsCertain is false if a later API server may take it.
	IsCertain bool
}

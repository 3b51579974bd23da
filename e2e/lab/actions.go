package lab

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Instance is the story of one EC2 instance so far.
type Instance struct {
	// ID is also the name of its Node.
	ID string
	// Group is the name of the kops instance group.
	Group    string
	Role     Role
	Address  string
	Launched time.Time
	// Terminated is zero while the instance exists.
	Terminated time.Time
	// Warm is true if it has never left its warm pool.
	Warm bool
	// Kubelet is a version such as "1.32.8", or empty if it has not joined.
	Kubelet string
}

// Instances lists all that were ever launched, oldest first.
func (l *Lab) Instances() []Instance {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	var instances []Instance
	for _, m := range l.fleet.machines {
		instance := Instance{
			ID: m.ID, Group: m.Group, Role: m.boot.role, Address: m.Address,
			Launched: m.launched, Terminated: m.terminated, Warm: m.started.IsZero(),
		}
		if m.joined {
			instance.Kubelet = m.system.kubelet.String()
		}
		instances = append(instances, instance)
	}
	return instances
}

// KubeletVersions asks the API server for each Node's version, such as "1.32.8".
func (l *Lab) KubeletVersions(ctx context.Context) (map[string]string, error) {
	nodes, err := l.Kubernetes.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	versions := map[string]string{}
	for _, node := range nodes.Items {
		versions[node.Name] = strings.TrimPrefix(node.Status.NodeInfo.KubeletVersion, "v")
	}
	return versions, nil
}

// ScaleUp adds one instance to a worker group, as an autoscaler would. It does
// not wait for the boot.
func (l *Lab) ScaleUp(ctx context.Context, group string) error {
	name := group + "." + ClusterName
	found, err := l.AWS.AutoScaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{
		AutoScalingGroupNames: []string{name},
	})
	if err != nil {
		return err
	}
	if len(found.AutoScalingGroups) == 0 {
		return fmt.Errorf("there is no worker group %q", group)
	}
	current := found.AutoScalingGroups[0]
	if *current.DesiredCapacity >= *current.MaxSize {
		return fmt.Errorf("group %q is at its maximum size, %d", group, *current.MaxSize)
	}
	_, err = l.AWS.AutoScaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &name,
		DesiredCapacity:      new(*current.DesiredCapacity + 1),
	})
	return err
}

// Terminate ends instances without a drain. Their groups replace them.
func (l *Lab) Terminate(ctx context.Context, ids ...string) error {
	_, err := l.AWS.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	return err
}

// RestartKubelet has an instance register its Node again, if that was deleted.
func (l *Lab) RestartKubelet(id string) {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	l.fleet.find(id).joined = false
}

// Workload is a Deployment in the default namespace with a PodDisruptionBudget
// of the same name. Its pods are labelled app=<Name>.
type Workload struct {
	Name                   string
	Replicas, MinAvailable int32
}

// Deploy creates a workload and waits until its budget counts every pod healthy.
func (l *Lab) Deploy(ctx context.Context, w Workload) error {
	meta := metav1.ObjectMeta{Name: w.Name}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": w.Name}}
	if _, err := l.Kubernetes.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
		ObjectMeta: meta,
		Spec: appsv1.DeploymentSpec{
			Replicas: &w.Replicas,
			Selector: selector,
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}},
			},
		},
	}, metav1.CreateOptions{}); err != nil {
		return err
	}
	budgets := l.Kubernetes.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)
	if _, err := budgets.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: meta,
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector, MinAvailable: new(intstr.FromInt32(w.MinAvailable))},
	}, metav1.CreateOptions{}); err != nil {
		return err
	}
	return l.waitFor(ctx, "workload "+w.Name, func(ctx context.Context) error {
		budget, err := budgets.Get(ctx, w.Name, metav1.GetOptions{})
		if err == nil && budget.Status.CurrentHealthy < w.Replicas {
			return fmt.Errorf("%d of %d pods are healthy", budget.Status.CurrentHealthy, w.Replicas)
		}
		return err
	})
}

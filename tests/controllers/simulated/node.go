package simulated

// A Talos node, its kubelet, and Talos's cloud controller manager, after Talos v1.12.6 and the manager's v1.12.0.

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// A Node is Ready before its etcd has joined.
const etcdJoinTime = time.Second

type node struct {
	name    string
	cluster client.ObjectKey
	// config is the first document of the machine config.
	config fields
	// metadataID is what the platform's metadata gives as the provider ID. The kubelet never reads it.
	metadataID string
	booted     time.Time

	isRegistered  bool
	isReady       bool
	hasProviderID bool
}

func newNode(vm *unstructured.Unstructured, machine *clusterv1.Machine, config []byte) (*node, error) {
	n := &node{
		name:       vm.GetName(),
		cluster:    client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName},
		metadataID: fmt.Sprintf("talos://nocloud/%s", vm.GetName()),
		booted:     time.Now(),
	}
	if field(vm.Object, "spec", "metadataSettings", "providerIDInjection") == true {
		n.metadataID = providerID(vm)
	}
	return n, yaml.Unmarshal(config, &n.config)
}

func (n *node) isControlPlane() bool {
	return text(n.config, "machine", "type") == "controlplane"
}

func (n *node) hasJoinedEtcd() bool {
	return time.Since(n.booted) > etcdJoinTime
}

// waitsForCloud says whether its kubelet asks to be initialised. A manager leaves any other Node alone.
func (n *node) waitsForCloud() bool {
	return field(n.config, "cluster", "externalCloudProvider", "enabled") == true
}

// letsPodsReadTalos says whether Talos's manager could run here, and ask nodes for their metadata.
func (n *node) letsPodsReadTalos() bool {
	access, _ := field(n.config, "machine", "features", "kubernetesTalosAPIAccess").(fields)
	return access["enabled"] == true &&
		slices.Contains(items(access, "allowedRoles"), "os:reader") &&
		slices.Contains(items(access, "allowedKubernetesNamespaces"), "kube-system")
}

func (p *providers) nodeOf(machine *clusterv1.Machine) *node {
	return p.nodes[client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.InfrastructureRef.Name}]
}

func (p *providers) controlPlaneNodes(cluster *clusterv1.Cluster) []*node {
	var found []*node
	for _, n := range p.nodes {
		if n.cluster == client.ObjectKeyFromObject(cluster) && n.isControlPlane() {
			found = append(found, n)
		}
	}
	return found
}

func (p *providers) runKubelet(ctx context.Context, n *node, cluster *clusterv1.Cluster) error {
	if n.isReady && (n.hasProviderID || !n.waitsForCloud()) {
		return nil
	}
	installed, err := p.installedIn(ctx, cluster)
	if err != nil || len(installed.controlPlanes) == 0 {
		return err
	}
	if hasNetwork := installed.hasNetwork(); !n.isRegistered || n.isReady != hasNetwork {
		if err := p.reportNode(ctx, n, hasNetwork); err != nil {
			return err
		}
		n.isRegistered, n.isReady = true, hasNetwork
	}
	if n.waitsForCloud() && !n.hasProviderID && installed.runsCloudController() {
		initialised := applyv1.Node(n.name).WithSpec(applyv1.NodeSpec().WithProviderID(n.metadataID))
		_, err = p.workload.CoreV1().Nodes().Apply(ctx, initialised, metav1.ApplyOptions{FieldManager: "simulated-cloud-controller"})
		n.hasProviderID = err == nil
	}
	return err
}

func (p *providers) reportNode(ctx context.Context, n *node, hasNetwork bool) error {
	options := metav1.ApplyOptions{FieldManager: "simulated-kubelet"}
	if _, err := p.workload.CoreV1().Nodes().Apply(ctx, applyv1.Node(n.name), options); err != nil {
		return err
	}
	state := func(kind corev1.NodeConditionType, status corev1.ConditionStatus) *applyv1.NodeConditionApplyConfiguration {
		return applyv1.NodeCondition().WithType(kind).WithStatus(status).WithLastTransitionTime(metav1.Now())
	}
	ready := state(corev1.NodeReady, corev1.ConditionTrue)
	if !hasNetwork {
		ready = state(corev1.NodeReady, corev1.ConditionFalse).WithReason("KubeletNotReady").WithMessage("cni plugin not initialized")
	}
	status := applyv1.NodeStatus().WithConditions(
		ready,
		state(corev1.NodeMemoryPressure, corev1.ConditionFalse),
		state(corev1.NodeDiskPressure, corev1.ConditionFalse),
		state(corev1.NodePIDPressure, corev1.ConditionFalse),
	)
	_, err := p.workload.CoreV1().Nodes().ApplyStatus(ctx, applyv1.Node(n.name).WithStatus(status), options)
	return err
}

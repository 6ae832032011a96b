package simulated

// The Talos control-plane provider, after the package controllers of its v0.5.12.

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// With this annotation on a Cluster, one etcd member is missing, though every Node is Ready.
const brokenEtcdAnnotation = "simulated.varve.dev/broken-etcd"

type controlPlane struct {
	*unstructured.Unstructured
	cluster  *clusterv1.Cluster
	machines collections.Machines
}

func (c controlPlane) replicas() int {
	replicas, _ := field(c.Object, "spec", "replicas").(int64)
	return int(replicas)
}

func (c controlPlane) config() any {
	return field(c.Object, "spec", "controlPlaneConfig", "controlplane")
}

func (c controlPlane) template() *corev1.ObjectReference {
	get := func(key string) string { return text(c.Object, "spec", "infrastructureTemplate", key) }
	return &corev1.ObjectReference{APIVersion: get("apiVersion"), Kind: get("kind"), Namespace: get("namespace"), Name: get("name")}
}

func (c controlPlane) labels() map[string]string {
	return map[string]string{clusterv1.ClusterNameLabel: c.cluster.Name, clusterv1.MachineControlPlaneLabel: ""}
}

func (p *providers) reconcileControlPlane(ctx context.Context, object *unstructured.Unstructured) error {
	cluster, err := util.GetOwnerCluster(ctx, p.api, metadata(object))
	if cluster == nil || annotations.IsPaused(cluster, object) {
		return err
	}
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return nil
	}
	c := controlPlane{Unstructured: object, cluster: cluster}
	var machines clusterv1.MachineList
	if err := p.uncached.List(ctx, &machines, client.InNamespace(c.GetNamespace()), client.MatchingLabels(c.labels())); err != nil {
		return err
	}
	c.machines = collections.FromMachineList(&machines)
	if isDeleting(object) {
		return p.deleteControlPlane(ctx, c)
	}
	if err := p.addFinalizer(ctx, object); err != nil {
		return err
	}
	if err := p.giveTemplateToCluster(ctx, c); err != nil {
		return err
	}
	outdated := p.machinesToReplace(ctx, c)
	return errors.Join(p.scale(ctx, c, outdated), p.reportControlPlane(ctx, c, outdated))
}

func (p *providers) deleteControlPlane(ctx context.Context, c controlPlane) error {
	if c.machines.Len() == 0 {
		return p.removeFinalizer(ctx, c.Unstructured)
	}
	for _, machine := range c.machines.Filter(collections.ActiveMachines) {
		if err := p.api.Delete(ctx, machine); err != nil {
			return err
		}
	}
	return nil
}

func (p *providers) giveTemplateToCluster(ctx context.Context, c controlPlane) error {
	template, err := external.Get(ctx, p.api, c.template())
	if err != nil || len(template.GetOwnerReferences()) > 0 {
		return err
	}
	if err := controllerutil.SetOwnerReference(c.cluster, template, p.api.Scheme()); err != nil {
		return err
	}
	return p.api.Update(ctx, template)
}

// machinesToReplace is empty under OnDelete, so the provider then never says that a machine is out of date.
func (p *providers) machinesToReplace(ctx context.Context, c controlPlane) collections.Machines {
	if text(c.Object, "spec", "rolloutStrategy", "type") == "OnDelete" {
		return nil
	}
	return c.machines.Filter(collections.ActiveMachines, func(machine *clusterv1.Machine) bool {
		return !p.isUpToDate(ctx, c, machine)
	})
}

// isUpToDate gives the benefit of the doubt for whatever cannot be read, as the provider does.
func (p *providers) isUpToDate(ctx context.Context, c controlPlane, machine *clusterv1.Machine) bool {
	part := func(object *unstructured.Unstructured, name string) bool {
		return p.api.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: name}, object) == nil
	}
	vm, config := newObject(proxmoxMachineKind), newObject(talosConfigKind)
	if part(vm, machine.Spec.InfrastructureRef.Name) && vm.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation] != c.template().Name {
		return false
	}
	if part(config, machine.Spec.Bootstrap.ConfigRef.Name) && !equality.Semantic.DeepEqual(config.Object["spec"], c.config()) {
		return false
	}
	return machine.Spec.Version == text(c.Object, "spec", "version")
}

// scale surges by one, and removes a machine only while etcd is healthy and every Machine has its Node.
func (p *providers) scale(ctx context.Context, c controlPlane, outdated collections.Machines) error {
	wanted := c.replicas()
	if c.machines.Len() < wanted || (c.machines.Len() == wanted && outdated.Len() > 0) {
		return p.createMachine(ctx, c)
	}
	isSettled := c.machines.Filter(collections.ActiveMachines, collections.HasNode()).Len() == c.machines.Len()
	if c.machines.Len() == wanted || !isSettled || p.checkEtcd(c) != nil {
		return nil
	}
	if outdated.Len() > 0 {
		return p.api.Delete(ctx, outdated.Oldest())
	}
	return p.api.Delete(ctx, c.machines.Oldest())
}

func (p *providers) createMachine(ctx context.Context, c controlPlane) error {
	name := names.SimpleNameGenerator.GenerateName(c.GetName() + "-")
	owner := metav1.OwnerReference{APIVersion: c.GetAPIVersion(), Kind: c.GetKind(), Name: c.GetName(), UID: c.GetUID()}
	_, vm, err := external.CreateFromTemplate(ctx, &external.CreateFromTemplateInput{
		Client:      p.api,
		TemplateRef: c.template(),
		Namespace:   c.GetNamespace(),
		Name:        name,
		ClusterName: c.cluster.Name,
		OwnerRef:    &owner,
		Labels:      c.labels(),
	})
	if err != nil {
		return err
	}

	config := newObject(talosConfigKind)
	config.SetNamespace(c.GetNamespace())
	config.SetName(name)
	config.SetOwnerReferences([]metav1.OwnerReference{owner})
	config.Object["spec"] = c.config()
	if err := p.api.Create(ctx, config); err != nil {
		return err
	}

	owner.Controller = ptr.To(true)
	return p.api.Create(ctx, &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.GetNamespace(), Name: name, Labels: c.labels(), OwnerReferences: []metav1.OwnerReference{owner}},
		Spec: clusterv1.MachineSpec{
			ClusterName:       c.cluster.Name,
			Version:           text(c.Object, "spec", "version"),
			InfrastructureRef: vm,
			Bootstrap: clusterv1.Bootstrap{
				ConfigRef: clusterv1.ContractVersionedObjectReference{APIGroup: bootstrapAPI.Group, Kind: talosConfigKind.Kind, Name: name},
			},
		},
	})
}

func (p *providers) checkEtcd(c controlPlane) error {
	machines := c.machines.Filter(collections.ActiveMachines).SortedByCreationTimestamp()
	members := 0
	for _, machine := range machines {
		if node := p.nodeOf(machine); node != nil && node.hasJoinedEtcd() {
			members++
		}
	}
	if _, isBroken := c.cluster.Annotations[brokenEtcdAnnotation]; isBroken {
		members--
	}
	if members == len(machines) {
		return nil
	}
	return fmt.Errorf("expected to have %d members, got %d", len(machines), members)
}

// reportControlPlane counts Nodes, not Machines, and its counts say nothing of etcd.
func (p *providers) reportControlPlane(ctx context.Context, c controlPlane, outdated collections.Machines) error {
	var running, ready int64
	for _, machine := range c.machines {
		if node := p.nodeOf(machine); node != nil {
			running++
			if node.isReady {
				ready++
			}
		}
	}
	status := fields{
		"observedGeneration":  c.GetGeneration(),
		"replicas":            int64(c.machines.Len()),
		"readyReplicas":       ready,
		"unavailableReplicas": int64(c.machines.Len()) - ready,
		"ready":               ready > 0,
	}
	if lowest := c.machines.LowestVersion(); lowest != "" {
		status["version"] = lowest
	}

	// Once the API has answered, the provider never takes `Available` back.
	isInitialized := field(c.Object, "status", "initialized") == true
	if running > 0 && !isInitialized {
		if err := p.createSecret(ctx, c.cluster, c.Unstructured, c.cluster.Name+"-kubeconfig", p.kubeconfig); err != nil {
			return err
		}
		status["initialized"], isInitialized = true, true
	}
	etcdTrouble := p.checkEtcd(c)
	conditions := []condition{
		{name: "Available", holds: isInitialized, reason: "WaitingForTalosBoot"},
		{name: "EtcdClusterHealthyCondition", holds: etcdTrouble == nil, reason: "EtcdClusterUnhealthy", message: fmt.Sprint(etcdTrouble)},
		{name: "ControlPlaneComponentsHealthy", holds: running == int64(c.machines.Len()), reason: "ControlPlaneComponentsInspectionFailed"},
	}
	// This one is absent until the first rollout.
	if outdated.Len() > 0 || hasCondition(c.Unstructured, "MachinesSpecUpToDate") {
		conditions = append(conditions, condition{name: "MachinesSpecUpToDate", holds: outdated.Len() == 0, reason: "RollingUpdateInProgress"})
	}
	return p.setStatus(ctx, c.Unstructured, status, conditions...)
}

package simulated

// The Proxmox provider, after internal/controller of its v0.9.0.

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (p *providers) reconcileProxmoxCluster(ctx context.Context, object *unstructured.Unstructured) error {
	if isDeleting(object) {
		return p.removeFinalizer(ctx, object)
	}
	if cluster, err := util.GetOwnerCluster(ctx, p.api, metadata(object)); cluster == nil {
		return err
	}
	if err := p.addFinalizer(ctx, object); err != nil {
		return err
	}
	return p.setStatus(ctx, object, fields{"initialization": fields{"provisioned": true}}, condition{name: "Ready", holds: true})
}

func (p *providers) reconcileProxmoxMachine(ctx context.Context, vm *unstructured.Unstructured) error {
	key := client.ObjectKeyFromObject(vm)
	if isDeleting(vm) {
		delete(p.nodes, key)
		return p.removeFinalizer(ctx, vm)
	}
	machine, cluster, err := p.ownerMachine(ctx, vm)
	if machine == nil || machine.Spec.Bootstrap.DataSecretName == nil {
		return err
	}
	if field(vm.Object, "status", "initialization", "provisioned") != true {
		return p.provision(ctx, vm)
	}
	if p.nodes[key] == nil {
		// A machine whose config Talos refuses never comes up, and no controller learns why.
		if p.nodes[key], err = p.boot(ctx, vm, machine); p.nodes[key] == nil {
			return err
		}
	}
	return p.runKubelet(ctx, p.nodes[key], cluster)
}

func (p *providers) provision(ctx context.Context, vm *unstructured.Unstructured) error {
	if err := p.addFinalizer(ctx, vm); err != nil {
		return err
	}
	if err := p.api.Patch(ctx, vm, mergePatch(fields{"spec": fields{"providerID": providerID(vm)}})); err != nil {
		return err
	}
	status := fields{
		"initialization": fields{"provisioned": true},
		"addresses":      []any{fields{"type": "InternalIP", "address": "127.0.0.1"}},
	}
	return p.setStatus(ctx, vm, status, condition{name: "Ready", holds: true})
}

func providerID(vm *unstructured.Unstructured) string {
	return fmt.Sprintf("proxmox://%s", vm.GetUID())
}

// boot gives no node if Talos refuses the machine's config.
func (p *providers) boot(ctx context.Context, vm *unstructured.Unstructured, machine *clusterv1.Machine) (*node, error) {
	var data corev1.Secret
	if err := p.api.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: *machine.Spec.Bootstrap.DataSecretName}, &data); err != nil {
		return nil, err
	}
	if p.talosctl.validate(data.Data["value"]) != nil {
		return nil, nil
	}
	return newNode(vm, machine, data.Data["value"])
}

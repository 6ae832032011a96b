package simulated

// The Talos bootstrap provider, after controllers/talosconfig_controller.go of its v0.6.12.

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
)

func (p *providers) reconcileTalosConfig(ctx context.Context, config *unstructured.Unstructured) error {
	if field(config.Object, "status", "ready") == true || isDeleting(config) {
		return nil
	}
	machine, cluster, err := p.ownerMachine(ctx, config)
	if machine == nil || !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return err
	}
	data, err := p.talosctl.generate(requestFor(config, machine, cluster))
	if err != nil {
		failure := condition{name: "Ready", reason: "DataSecretGenerationFailed", message: err.Error()}
		return p.setStatus(ctx, config, fields{}, failure)
	}
	name := machine.Name + "-bootstrap-data"
	if err := p.createSecret(ctx, cluster, config, name, data); err != nil {
		return err
	}
	return p.setStatus(ctx, config, fields{"ready": true, "dataSecretName": name}, condition{name: "Ready", holds: true})
}

// ownerMachine gives nothing until Cluster API has made a Machine the object's owner.
func (p *providers) ownerMachine(ctx context.Context, object *unstructured.Unstructured) (*clusterv1.Machine, *clusterv1.Cluster, error) {
	machine, err := util.GetOwnerMachine(ctx, p.api, metadata(object))
	if machine == nil {
		return nil, nil, err
	}
	cluster, err := p.cluster(ctx, machine.Namespace, machine.Spec.ClusterName)
	if err != nil {
		return nil, nil, err
	}
	return machine, cluster, nil
}

func requestFor(config *unstructured.Unstructured, machine *clusterv1.Machine, cluster *clusterv1.Cluster) configRequest {
	patches, _, _ := unstructured.NestedStringSlice(config.Object, "spec", "strategicPatches")
	return configRequest{
		cluster:     cluster.Name,
		endpoint:    "https://" + cluster.Spec.ControlPlaneEndpoint.String(),
		machineType: text(config.Object, "spec", "generateType"),
		contract:    text(config.Object, "spec", "talosVersion"),
		kubernetes:  strings.TrimPrefix(machine.Spec.Version, "v"),
		patches:     patches,
	}
}

// Package simulated stands in for the providers that Cluster API's real controllers work with, and for the nodes.
//
// Each file follows the source of the release that it names, and never what varve expects. Machine configs are made
// and checked by the real talosctl, and a node does only what its config would make a real one do.
package simulated

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/cluster-api/util/contract"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

var (
	bootstrapAPI    = schema.GroupVersion{Group: "bootstrap.cluster.x-k8s.io", Version: "v1alpha3"}
	controlPlaneAPI = schema.GroupVersion{Group: "controlplane.cluster.x-k8s.io", Version: "v1alpha3"}
	proxmoxAPI      = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha2"}
	helmAPI         = schema.GroupVersion{Group: "addons.cluster.x-k8s.io", Version: "v1alpha1"}

	talosConfigKind       = bootstrapAPI.WithKind("TalosConfig")
	talosControlPlaneKind = controlPlaneAPI.WithKind("TalosControlPlane")
	proxmoxClusterKind    = proxmoxAPI.WithKind("ProxmoxCluster")
	proxmoxMachineKind    = proxmoxAPI.WithKind("ProxmoxMachine")
	helmChartProxyKind    = helmAPI.WithKind("HelmChartProxy")
)

const pollInterval = 300 * time.Millisecond

// providers reconciles every object in turn from one goroutine, so nothing in it needs a lock.
type providers struct {
	api client.Client
	// uncached is for decisions that create or delete a Machine.
	uncached   client.Reader
	workload   kubernetes.Interface
	kubeconfig []byte
	talosctl   *talosctl
	// nodes has the virtual machines that were started, by the namespace and name of their ProxmoxMachine.
	nodes map[client.ObjectKey]*node
}

// AddProviders runs the simulation in a manager. Every cluster gets the API server of the one kubeconfig.
func AddProviders(mgr ctrl.Manager, workloadKubeconfig string) error {
	kubeconfig, err := os.ReadFile(workloadKubeconfig)
	if err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	workload, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	p := &providers{
		api:        client.WithFieldOwner(mgr.GetClient(), "simulated-provider"),
		uncached:   mgr.GetAPIReader(),
		workload:   workload,
		kubeconfig: kubeconfig,
		nodes:      map[client.ObjectKey]*node{},
	}
	addWebhooks(mgr.GetWebhookServer())
	return mgr.Add(manager.RunnableFunc(p.run))
}

func (p *providers) run(ctx context.Context) (err error) {
	if p.talosctl, err = newTalosctl(); err != nil {
		return err
	}
	defer p.talosctl.close()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := errors.Join(
			p.each(ctx, proxmoxClusterKind, p.reconcileProxmoxCluster),
			p.each(ctx, talosControlPlaneKind, p.reconcileControlPlane),
			p.each(ctx, talosConfigKind, p.reconcileTalosConfig),
			p.each(ctx, proxmoxMachineKind, p.reconcileProxmoxMachine),
			p.each(ctx, helmChartProxyKind, p.reconcileChart),
		)
		if err != nil {
			ctrl.Log.Info("the simulated providers will try again", "reason", err)
		}
	}, pollInterval)
	return nil
}

func (p *providers) each(ctx context.Context, kind schema.GroupVersionKind, reconcile func(context.Context, *unstructured.Unstructured) error) error {
	objects, err := p.list(ctx, kind, "")
	for i := range objects {
		if failure := reconcile(ctx, &objects[i]); client.IgnoreNotFound(failure) != nil {
			err = errors.Join(err, fmt.Errorf("%s %s: %w", kind.Kind, objects[i].GetName(), failure))
		}
	}
	return err
}

// LabelContracts tells Cluster API which version of each provider's kinds to use, as their releases do.
func LabelContracts(ctx context.Context, api client.Client) error {
	contracts := map[schema.GroupVersionKind]string{
		talosConfigKind: "v1beta1",
		bootstrapAPI.WithKind("TalosConfigTemplate"):  "v1beta1",
		talosControlPlaneKind:                         "v1beta1",
		proxmoxClusterKind:                            "v1beta2",
		proxmoxMachineKind:                            "v1beta2",
		proxmoxAPI.WithKind("ProxmoxMachineTemplate"): "v1beta2",
	}
	for kind, version := range contracts {
		definition := &apiextensionsv1.CustomResourceDefinition{}
		definition.Name = contract.CalculateCRDName(kind.Group, kind.Kind)
		labels := fields{"cluster.x-k8s.io/" + version: kind.Version}
		if err := api.Patch(ctx, definition, mergePatch(fields{"metadata": fields{"labels": labels}})); err != nil {
			return err
		}
	}
	return nil
}

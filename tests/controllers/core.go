package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/api/core/v1beta2/index"
	"sigs.k8s.io/cluster-api/controllers"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/cluster-api/webhooks"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// The defaults of Cluster API's own manager.
const (
	remoteConnectionGracePeriod = 50 * time.Second
	remoteConditionsGracePeriod = 5 * time.Minute
	concurrency                 = 10
)

func newManager(config *rest.Config, scheme *runtime.Scheme, serving *envtest.WebhookInstallOptions) (ctrl.Manager, error) {
	uncached := []client.Object{&corev1.ConfigMap{}, &corev1.Secret{}}
	return ctrl.NewManager(config, ctrl.Options{
		Scheme:  scheme,
		Metrics: metrics.Options{BindAddress: "0"},
		Client:  client.Options{Cache: &client.CacheOptions{Unstructured: true, DisableFor: uncached}},
		WebhookServer: webhook.NewServer(webhook.Options{
			Host:    serving.LocalServingHost,
			Port:    serving.LocalServingPort,
			CertDir: serving.LocalServingCertDir,
		}),
	})
}

func addClusterAPI(ctx context.Context, manager ctrl.Manager) error {
	if err := index.AddDefaultIndexes(ctx, manager); err != nil {
		return err
	}
	workloads, err := addClusterCache(ctx, manager)
	if err != nil {
		return err
	}
	if err := addReconcilers(ctx, manager, workloads); err != nil {
		return err
	}
	return addWebhooks(ctx, manager, workloads)
}

func addClusterCache(ctx context.Context, manager ctrl.Manager) (clustercache.ClusterCache, error) {
	uncached := []client.Object{
		&corev1.ConfigMap{}, &corev1.Secret{}, &corev1.Pod{}, &corev1.PersistentVolume{},
		&appsv1.DaemonSet{}, &storagev1.VolumeAttachment{},
	}
	return clustercache.SetupWithManager(ctx, manager, clustercache.Options{
		SecretClient: manager.GetClient(),
		Cache:        clustercache.CacheOptions{Indexes: []clustercache.CacheOptionsIndex{clustercache.NodeProviderIDIndex}},
		Client:       clustercache.ClientOptions{UserAgent: "cluster-api", Cache: clustercache.ClientCacheOptions{DisableFor: uncached}},
	}, controller.Options{MaxConcurrentReconciles: concurrency})
}

func addReconcilers(ctx context.Context, manager ctrl.Manager, workloads clustercache.ClusterCache) error {
	type reconciler interface {
		SetupWithManager(context.Context, ctrl.Manager, controller.Options) error
	}
	api, reader := manager.GetClient(), manager.GetAPIReader()
	options := controller.Options{MaxConcurrentReconciles: concurrency}
	for _, each := range []reconciler{
		&controllers.ClusterReconciler{
			Client: api, APIReader: reader, ClusterCache: workloads,
			RemoteConnectionGracePeriod: remoteConnectionGracePeriod,
		},
		&controllers.MachineReconciler{
			Client: api, APIReader: reader, ClusterCache: workloads,
			RemoteConditionsGracePeriod: remoteConditionsGracePeriod,
		},
		&controllers.MachineSetReconciler{
			Client: api, APIReader: reader, ClusterCache: workloads,
			PreflightChecks: sets.New(clusterv1.MachineSetPreflightCheckAll),
		},
		&controllers.MachineDeploymentReconciler{Client: api, APIReader: reader},
		&controllers.MachineHealthCheckReconciler{Client: api, ClusterCache: workloads},
		&controllers.ClusterResourceSetBindingReconciler{Client: api},
	} {
		if err := each.SetupWithManager(ctx, manager, options); err != nil {
			return err
		}
	}
	resourceSets := &controllers.ClusterResourceSetReconciler{Client: api, ClusterCache: workloads}
	return resourceSets.SetupWithManager(ctx, manager, options, manager.GetCache())
}

func addWebhooks(ctx context.Context, manager ctrl.Manager, workloads clustercache.ClusterCache) error {
	type admission interface {
		SetupWebhookWithManager(ctrl.Manager) error
	}
	clusterv1beta1.SetAPIVersionGetter(func(kind schema.GroupKind) (string, error) {
		return contractVersion(ctx, manager.GetClient(), kind)
	})
	for _, each := range []admission{
		&webhooks.Cluster{Client: manager.GetClient(), ClusterCacheReader: workloads},
		&webhooks.Machine{},
		&webhooks.MachineSet{},
		&webhooks.MachineDeployment{},
		&webhooks.MachineHealthCheck{},
		&webhooks.ClusterResourceSet{},
		&webhooks.ClusterResourceSetBinding{},
	} {
		if err := each.SetupWebhookWithManager(manager); err != nil {
			return err
		}
	}
	return nil
}

// contractVersion gives the apiVersion that a v1beta1 reference to a provider's kind must have.
func contractVersion(ctx context.Context, api client.Reader, kind schema.GroupKind) (string, error) {
	var definition apiextensionsv1.CustomResourceDefinition
	name := contract.CalculateCRDName(kind.Group, kind.Kind)
	if err := api.Get(ctx, client.ObjectKey{Name: name}, &definition); err != nil {
		return "", err
	}
	for _, label := range []string{"cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"} {
		if versions, found := definition.Labels[label]; found {
			return kind.Group + "/" + versions[strings.LastIndex(versions, "_")+1:], nil
		}
	}
	return "", fmt.Errorf("the CRD %s has no contract label", name)
}

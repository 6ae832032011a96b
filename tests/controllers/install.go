package main

import (
	"context"
	"fmt"
	"path/filepath"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"varve.dev/tests/controllers/simulated"
)

// install does what clusterctl would: CRDs, their contract labels, and webhook configurations.
// The result says where the webhooks must be served.
func install(ctx context.Context, config *rest.Config, scheme *runtime.Scheme, module string) (*envtest.WebhookInstallOptions, error) {
	webhooks := &envtest.WebhookInstallOptions{
		Paths:            []string{filepath.Join(module, "config", "webhook", "manifests.yaml")},
		LocalServingHost: "127.0.0.1",
		MutatingWebhooks: []*admissionv1.MutatingWebhookConfiguration{simulated.WebhookConfiguration()},
	}
	if err := webhooks.PrepWithoutInstalling(); err != nil {
		return nil, err
	}
	definitions := envtest.CRDInstallOptions{
		Paths:          []string{filepath.Join(module, "config", "crd", "bases")},
		Scheme:         scheme,
		WebhookOptions: *webhooks,
	}
	if _, err := envtest.InstallCRDs(config, definitions); err != nil {
		return nil, err
	}
	api, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	if err := simulated.LabelContracts(ctx, api); err != nil {
		return nil, fmt.Errorf("labelling the providers' CRDs: %w", err)
	}
	return webhooks, webhooks.Install(config)
}

package simulated

// The providers' admission webhooks.

import (
	"context"
	"encoding/json"
	"net/http"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const webhookPath = "/simulated-providers"

// WebhookConfiguration sends the providers' kinds to the webhook that AddProviders serves.
func WebhookConfiguration() *admissionv1.MutatingWebhookConfiguration {
	rule := admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
		Rule: admissionv1.Rule{
			APIGroups:   []string{bootstrapAPI.Group, controlPlaneAPI.Group, proxmoxAPI.Group},
			APIVersions: []string{"*"},
			Resources:   []string{"taloscontrolplanes", "talosconfigtemplates", "proxmoxmachinetemplates"},
		},
	}
	return &admissionv1.MutatingWebhookConfiguration{
		TypeMeta:   metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "MutatingWebhookConfiguration"},
		ObjectMeta: metav1.ObjectMeta{Name: "simulated-providers"},
		Webhooks: []admissionv1.MutatingWebhook{{
			Name:                    "providers.simulated.varve.dev",
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             ptr.To(admissionv1.SideEffectClassNone),
			ClientConfig:            admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: ptr.To(webhookPath)}},
			Rules:                   []admissionv1.RuleWithOperations{rule},
		}},
	}
}

func addWebhooks(server webhook.Server) {
	server.Register(webhookPath, &webhook.Admission{Handler: admission.HandlerFunc(admit)})
}

func admit(_ context.Context, request admission.Request) admission.Response {
	var object, old unstructured.Unstructured
	if err := object.UnmarshalJSON(request.Object.Raw); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if request.Kind.Kind == talosControlPlaneKind.Kind {
		defaultControlPlane(&object)
		defaulted, _ := json.Marshal(&object)
		return admission.PatchResponseFromRaw(request.Object.Raw, defaulted)
	}
	isUpdate := old.UnmarshalJSON(request.OldObject.Raw) == nil
	if isUpdate && !equality.Semantic.DeepEqual(object.Object["spec"], old.Object["spec"]) {
		return admission.Denied("simulated webhook: a template's spec is immutable")
	}
	return admission.Allowed("")
}

func defaultControlPlane(object *unstructured.Unstructured) {
	fill := func(value any, path ...string) {
		if field(object.Object, path...) == nil {
			_ = unstructured.SetNestedField(object.Object, value, path...)
		}
	}
	fill(int64(1), "spec", "replicas")
	fill(object.GetNamespace(), "spec", "infrastructureTemplate", "namespace")
	fill("RollingUpdate", "spec", "rolloutStrategy", "type")
	if text(object.Object, "spec", "rolloutStrategy", "type") == "RollingUpdate" {
		fill(int64(1), "spec", "rolloutStrategy", "rollingUpdate", "maxSurge")
	}
}

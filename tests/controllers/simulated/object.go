package simulated

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// The providers' Go types cannot be imported beside this Cluster API, so their objects are plain maps.
type fields = map[string]any

const finalizer = "simulated.varve.dev/provider"

func field(object fields, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	return value
}

func text(object fields, path ...string) string {
	value, _ := field(object, path...).(string)
	return value
}

func items(object fields, path ...string) []any {
	value, _ := field(object, path...).([]any)
	return value
}

func mergePatch(patch fields) client.Patch {
	body, _ := json.Marshal(patch)
	return client.RawPatch(types.MergePatchType, body)
}

func newObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object
}

func isDeleting(object metav1.Object) bool {
	return object.GetDeletionTimestamp() != nil
}

func (p *providers) list(ctx context.Context, kind schema.GroupVersionKind, namespace string) ([]unstructured.Unstructured, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err := p.api.List(ctx, list, client.InNamespace(namespace))
	return list.Items, err
}

func (p *providers) cluster(ctx context.Context, namespace, name string) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{}
	return cluster, p.api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, cluster)
}

func (p *providers) addFinalizer(ctx context.Context, object *unstructured.Unstructured) error {
	if !controllerutil.AddFinalizer(object, finalizer) {
		return nil
	}
	return p.api.Update(ctx, object)
}

func (p *providers) removeFinalizer(ctx context.Context, object *unstructured.Unstructured) error {
	if !controllerutil.RemoveFinalizer(object, finalizer) {
		return nil
	}
	return p.api.Update(ctx, object)
}

// createSecret leaves a Secret that exists as it is.
func (p *providers) createSecret(ctx context.Context, cluster *clusterv1.Cluster, owner client.Object, name string, value []byte) error {
	secret := &corev1.Secret{Type: clusterv1.ClusterSecretType, Data: map[string][]byte{"value": value}}
	secret.Namespace, secret.Name = cluster.Namespace, name
	secret.Labels = map[string]string{clusterv1.ClusterNameLabel: cluster.Name}
	if err := controllerutil.SetOwnerReference(owner, secret, p.api.Scheme()); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(p.api.Create(ctx, secret))
}

type condition struct {
	name    string
	holds   bool
	reason  string
	message string
}

// setStatus merges values and conditions into an object's status, and writes it only if that changes it.
// Conditions that are not named stay as they are.
func (p *providers) setStatus(ctx context.Context, object *unstructured.Unstructured, values fields, conditions ...condition) error {
	updated := object.DeepCopy()
	all := items(updated.Object, "status", "conditions")
	for _, each := range conditions {
		all = withCondition(all, each.entry(object))
	}
	values["conditions"] = all
	for key, value := range values {
		if err := unstructured.SetNestedField(updated.Object, value, "status", key); err != nil {
			return err
		}
	}
	if equality.Semantic.DeepEqual(object.Object, updated.Object) {
		return nil
	}
	return p.api.Status().Update(ctx, updated)
}

func (c condition) entry(object *unstructured.Unstructured) fields {
	entry := fields{"type": c.name, "status": "True", "reason": c.name, "message": ""}
	if !c.holds {
		entry["status"], entry["reason"], entry["message"] = "False", c.reason, c.message
	}
	// The Talos providers have the older conditions, in which a message is absent and never empty.
	if entry["message"] == "" && strings.HasPrefix(object.GetKind(), "Talos") {
		delete(entry, "message")
	}
	return entry
}

func withCondition(all []any, entry fields) []any {
	entry["lastTransitionTime"] = time.Now().UTC().Format(time.RFC3339)
	for i, old := range all {
		if old := old.(fields); old["type"] == entry["type"] {
			if old["status"] == entry["status"] {
				entry["lastTransitionTime"] = old["lastTransitionTime"]
			}
			all[i] = entry
			return all
		}
	}
	return append(all, entry)
}

func hasCondition(object *unstructured.Unstructured, name string) bool {
	for _, each := range items(object.Object, "status", "conditions") {
		if each.(fields)["type"] == name {
			return true
		}
	}
	return false
}

// metadata has what Cluster API's helpers need in order to find an object's owners.
func metadata(object *unstructured.Unstructured) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: object.GetNamespace(), OwnerReferences: object.GetOwnerReferences()}
}

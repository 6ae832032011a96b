package simulated

// What runs inside a workload cluster, and the Helm add-on provider, after controllers/ of its v0.6.4.
//
// All clusters share one API server and no pod runs there, so this is judged by what each cluster was sent.

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const cloudController = "talos-cloud-controller-manager"

type installed struct {
	controlPlanes []*node
	// charts has the values of each chart, by its name.
	charts map[string]fields
}

func (p *providers) installedIn(ctx context.Context, cluster *clusterv1.Cluster) (installed, error) {
	found := installed{controlPlanes: p.controlPlaneNodes(cluster), charts: map[string]fields{}}
	proxies, err := p.list(ctx, helmChartProxyKind, cluster.Namespace)
	if err != nil {
		return found, err
	}
	for _, proxy := range proxies {
		if !selects(&proxy, cluster) {
			continue
		}
		var values fields
		if err := yaml.Unmarshal([]byte(text(proxy.Object, "spec", "valuesTemplate")), &values); err != nil {
			return found, err
		}
		found.charts[text(proxy.Object, "spec", "chartName")] = values
	}
	return found, nil
}

func selects(proxy *unstructured.Unstructured, cluster *clusterv1.Cluster) bool {
	wanted, _, _ := unstructured.NestedStringMap(proxy.Object, "spec", "clusterSelector", "matchLabels")
	return labels.SelectorFromSet(wanted).Matches(labels.Set(cluster.Labels))
}

// hasNetwork says whether a CNI runs: Talos's own Flannel, or Cilium.
func (i installed) hasNetwork() bool {
	hasFlannel := slices.ContainsFunc(i.controlPlanes, func(n *node) bool {
		name := text(n.config, "cluster", "network", "cni", "name")
		return name == "" || name == "flannel"
	})
	return hasFlannel || i.runsCilium()
}

func (i installed) runsCilium() bool {
	values, found := i.charts["cilium"]
	if !found || len(i.controlPlanes) == 0 {
		return false
	}
	// The chart's defaults ask for SYS_MODULE, which Talos gives to no container.
	for _, container := range []string{"ciliumAgent", "cleanCiliumState"} {
		capabilities := items(values, "securityContext", "capabilities", container)
		if len(capabilities) == 0 || slices.Contains(capabilities, "SYS_MODULE") {
			return false
		}
	}
	// Without kube-proxy, nothing leads to the API server's Service until Cilium does.
	hasKubeProxy := field(i.controlPlanes[0].config, "cluster", "proxy", "disabled") != true
	return hasKubeProxy || (values["kubeProxyReplacement"] == true && values["k8sServiceHost"] != nil)
}

// runsCloudController says whether Talos's manager was sent, and has a Ready control-plane node that lets it in.
func (i installed) runsCloudController() bool {
	_, isSent := i.charts[cloudController]
	hasPlace := false
	for _, n := range i.controlPlanes {
		manifests := fmt.Sprint(
			field(n.config, "cluster", "externalCloudProvider", "manifests"),
			field(n.config, "cluster", "extraManifests"),
			field(n.config, "cluster", "inlineManifests"),
		)
		isSent = isSent || strings.Contains(manifests, cloudController)
		hasPlace = hasPlace || (n.isReady && n.letsPodsReadTalos())
	}
	return isSent && hasPlace
}

// reconcileChart calls a release ready as soon as it is sent, unless it was told to wait for the pods.
func (p *providers) reconcileChart(ctx context.Context, proxy *unstructured.Unstructured) error {
	var clusters clusterv1.ClusterList
	if err := p.api.List(ctx, &clusters, client.InNamespace(proxy.GetNamespace())); err != nil {
		return err
	}
	ready := condition{name: "Ready", holds: true, reason: "IssuesReported", message: "context deadline exceeded"}
	waitsForCilium := field(proxy.Object, "spec", "options", "wait") == true && text(proxy.Object, "spec", "chartName") == "cilium"
	for _, cluster := range clusters.Items {
		if waitsForCilium && selects(proxy, &cluster) {
			installed, err := p.installedIn(ctx, &cluster)
			if err != nil {
				return err
			}
			ready.holds = ready.holds && installed.runsCilium()
		}
	}
	return p.setStatus(ctx, proxy, fields{"observedGeneration": proxy.GetGeneration()}, ready)
}

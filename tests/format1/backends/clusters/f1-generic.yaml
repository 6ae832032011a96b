layers: {kind: virtual}
infrastructure:
  template: generic
  cluster: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtCluster, spec: {infraClusterSecretRef: {name: a}}}
  machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachineTemplate, spec: {template: {spec: {providerID: a}}}}

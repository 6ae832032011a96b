template: generic
cluster: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxCluster, spec: {dnsServers: [127.0.0.53]}}
machine: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, spec: {template: {spec: {sourceNode: a}}}}

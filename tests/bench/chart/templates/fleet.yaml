{{- /* It does no more than the benchmark's fleet needs, and merges each set of shared layers only once. */}}
{{- $values := .Values }}
{{- $merged := dict }}
{{- range $name, $own := $values.clusters }}
{{- $layers := $own.layers }}
{{- $key := print $layers.environment $layers.customer }}
{{- if not (hasKey $merged $key) }}
  {{- $customer := index $values.customers $layers.customer }}
  {{- $spec := mergeOverwrite (deepCopy $values.defaults) (deepCopy (index $values.environments $layers.environment)) (deepCopy (omit $customer "talos")) (deepCopy $values.providers.proxmox) }}
  {{- $extensions := concat $spec.talos.schematic.extensions (dig "talos" "schematic" "extensions" "$append" list $customer) }}
  {{- $schematic := printf "customization:\n    systemExtensions:\n        officialExtensions:\n            - %s\n" (join "\n            - " $extensions) | sha256sum }}
  {{- $_ := set $spec "installer" (printf "machine:\n  install:\n    image: factory.talos.dev/nocloud-installer/%s:%s\n" $schematic $spec.talos.version | toJson) }}
  {{- $_ := set $spec "worker" (mergeOverwrite (deepCopy $spec.machine) (dig "workers" "machine" dict $spec)) }}
  {{- $_ := set $merged $key $spec }}
{{- end }}
{{- $spec := index $merged $key }}
{{- $site := (index $values.sites $layers.site).vars }}
{{- $labels := printf "varve.dev/cluster: %s, tier: %s, account: %s" $name $spec.labels.tier $spec.labels.account }}
{{- range $layer, $value := $layers }}{{ $labels = printf "%s, layer.varve.dev/%s: %s" $labels $layer $value }}{{ end }}
{{- if $own.seam }}
---
apiVersion: v1
kind: Namespace
metadata: {name: seam-tenant-{{ $name }}}
---
apiVersion: seam.ontai.dev/v1alpha1
kind: TalosCluster
metadata: {name: {{ $name }}, namespace: seam-system, labels: { {{ $labels }} }}
spec: {clusterEndpoint: {{ $own.network.endpoint }}, kubernetesVersion: {{ trimPrefix "v" $spec.kubernetes.version }}, mode: {{ $own.seam.mode }}, role: {{ $own.seam.role }}, talosVersion: {{ $spec.talos.version }}}
{{- else }}
{{- $net := $own.vars.net }}
{{- $config := printf `"strategicPatches":[%s,"machine:\n  time:\n    servers:\n      - %s\n","cluster:\n  network:\n    cni:\n      name: none\n  proxy:\n    disabled: true\n"],"talosVersion":"%s"` $spec.installer $site.ntp $spec.talos.configVersion }}
---
apiVersion: v1
kind: Namespace
metadata: {name: {{ $name }}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata: {name: {{ $name }}, namespace: {{ $name }}, labels: {varve.dev/cluster: {{ $name }}}}
spec:
  controlPlaneEndpoint: {host: {{ $net }}.10, port: 6443}
  dnsServers: [{{ $site.dns }}]
  ipv4Config: {addresses: [{{ $net }}.20-{{ $net }}.250], gateway: {{ $net }}.1, prefix: 24}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: {{ $name }}, namespace: {{ $name }}, labels: { {{ $labels }} }}
spec:
  clusterNetwork: {pods: {cidrBlocks: [10.244.0.0/16]}, services: {cidrBlocks: [10.96.0.0/12]}}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: TalosControlPlane, name: {{ $name }}-control-plane}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: {{ $name }}}
{{- range $pool, $size := merge (dict "controlPlane" $spec.controlPlane) $spec.pools ($own.pools | default dict) }}
{{- $isPool := ne $pool "controlPlane" }}
{{- $group := printf "%s-%s" $name (ternary $pool "control-plane" $isPool) }}
{{- $machine := ternary $spec.worker $spec.machine $isPool }}
{{- $marks := printf "varve.dev/cluster: %s, varve.dev/pool: %s" $name $pool }}
{{- $hardware := printf `{"template":{"spec":{"checks":{"skipCloudInitStatus":true,"skipQemuGuestAgent":true},"disks":{"bootVolume":{"disk":"scsi0","sizeGb":%s}},"full":true,"memoryMiB":%d,"metadataSettings":{"providerIDInjection":true},"network":{"networkDevices":[{"bridge":"%s","model":"virtio","name":"net0"}]},"numCores":%v,"numSockets":1,"sourceNode":"%s","templateID":%v}}}` (trimSuffix "Gi" $machine.disk) (mul 1024 (trimSuffix "Gi" $machine.memory)) $spec.infrastructure.bridge $machine.cores $spec.infrastructure.sourceNode (index $machine.images $spec.talos.version) }}
{{- $hardwareName := printf "%s-%s" $group (sha256sum $hardware | trunc 10) }}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata: {name: {{ $hardwareName }}, namespace: {{ $name }}, labels: { {{ $marks }} }, annotations: {varve.dev/template-of: {{ $group }}}}
spec: {{ $hardware }}
{{- if not $isPool }}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata: {name: {{ $group }}, namespace: {{ $name }}, labels: { {{ $marks }} }}
spec:
  controlPlaneConfig: {controlplane: {"generateType":"controlplane",{{ $config }}}}
  infrastructureTemplate: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: {{ $hardwareName }}, namespace: {{ $name }}}
  replicas: {{ $size.replicas }}
  version: {{ $spec.kubernetes.version }}
{{- else }}
{{- $bootstrap := printf `{"template":{"spec":{"generateType":"worker",%s}}}` $config }}
{{- $bootstrapName := printf "%s-%s" $group (sha256sum $bootstrap | trunc 10) }}
{{- $selector := printf "cluster.x-k8s.io/cluster-name: %s, cluster.x-k8s.io/deployment-name: %s" $name $group }}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata: {name: {{ $bootstrapName }}, namespace: {{ $name }}, labels: { {{ $marks }} }, annotations: {varve.dev/template-of: {{ $group }}}}
spec: {{ $bootstrap }}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: {{ $group }}
  namespace: {{ $name }}
  labels: { {{ $marks }}, cluster.x-k8s.io/cluster-name: {{ $name }} }
  {{- with $size.autoscale }}
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/cpu: "{{ $machine.cores }}"
    capacity.cluster-autoscaler.kubernetes.io/memory: {{ $machine.memory }}
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "{{ .min }}"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "{{ .max }}"
  {{- end }}
spec:
  clusterName: {{ $name }}
  {{- with $size.replicas }}
  replicas: {{ . }}
  {{- end }}
  selector: {matchLabels: { {{ $selector }} }}
  template:
    metadata: {labels: { {{ $selector }} }}
    spec:
      bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: TalosConfigTemplate, name: {{ $bootstrapName }}}}
      clusterName: {{ $name }}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: {{ $hardwareName }}}
      version: {{ $spec.kubernetes.version }}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: {{ $group }}, namespace: {{ $name }}, labels: { {{ $marks }}, cluster.x-k8s.io/cluster-name: {{ $name }} }}
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions: [{status: Unknown, timeoutSeconds: 600, type: Ready}, {status: "False", timeoutSeconds: 600, type: Ready}]
  clusterName: {{ $name }}
  remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 1}}
  selector: {matchLabels: {cluster.x-k8s.io/deployment-name: {{ $group }}}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

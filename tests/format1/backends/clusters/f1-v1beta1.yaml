layers: {kind: virtual}
capi: {apiVersion: v1beta1}
infrastructure: {template: kubevirt}
addons:
  plain: {manifests: [{apiVersion: v1, kind: Namespace, metadata: {name: "${name}"}}]}

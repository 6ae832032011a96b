# yaml-language-server: $schema=../../schemas/layer.json
labels: {account: a-1002}
# Birch certifies each Talos release on its dev cluster first.
talos:
  version: v1.11.6
locked:
  - {path: talos.version, except: {environment: dev}}
hardening:
  description: Birch's baseline
  sysctls:
    kernel.kptr_restrict: 2
    net.ipv4.conf.all.accept_redirects: 0

talos:
  version: 1.12.6
  configVersion: 1.11
  schematic: {extensions: [siderolabs/qemu-guest-agent], extraKernelArgs: [net.ifnames=0, "console=ttyS0,115200"]}
  patches:
    files:
      machine:
        files:
          - {path: /var/etc/motd, op: create, permissions: 0o644, content: "Welcome to ${name}\n\n  $${HOME} é\n"}
        nodeAnnotations: {plain: 1.10, quoted: "1.10", word: no, time: 12:30, empty: "", spaced: "a: b"}
kubernetes: {version: 1.34.3}
hardening:
  sysctls: {kernel.kptr_restrict: 2}
  patches: {audit: {machine: {kubelet: {defaultRuntimeSeccompProfileEnabled: true}}}}
labels: {tier: gold}

# Cilium as Talos needs it: without the capability SYS_MODULE, and on the cgroups that Talos has mounted.
chart: {repository: https://helm.cilium.io, name: cilium, version: 1.18.2}
values:
  ipam: {mode: kubernetes}
  cgroup: {autoMount: {enabled: false}, hostRoot: /sys/fs/cgroup}
  securityContext:
    capabilities:
      ciliumAgent: [CHOWN, KILL, NET_ADMIN, NET_RAW, IPC_LOCK, SYS_ADMIN, SYS_RESOURCE, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
      cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]

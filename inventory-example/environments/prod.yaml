# yaml-language-server: $schema=../../schemas/layer.json
labels: {tier: gold}
workers:
  machine: {cores: 8, memory: 32Gi, disk: 100Gi}
pools:
  general: {replicas: 5}
locked: [controlPlane.replicas]
maintenance:
  windows:
    weekly: {start: "0 2 * * SAT", duration: 4h, timezone: Europe/Berlin}

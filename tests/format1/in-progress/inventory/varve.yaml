format: 1
layers: []
rollout:
  waves:
    - {name: open, select: {name: [rolling, upgrading, rebooting]}, maxParallel: 3}
    - {name: guarded, maxParallel: 9, approval: true}

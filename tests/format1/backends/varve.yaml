format: 1
layers: [{path: "kinds/{kind}", optional: true}]
rollout:
  waves:
    - {name: first, select: {tier: bronze}, soak: 1h, maxParallel: 9}
    - {name: second, approval: true}

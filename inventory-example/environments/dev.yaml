# yaml-language-server: $schema=../../schemas/layer.json
labels: {tier: bronze}
kubernetes: {version: v1.34.3}
controlPlane: {replicas: 1}

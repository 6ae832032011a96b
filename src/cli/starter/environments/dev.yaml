# yaml-language-server: $schema=../schemas/layer.json
controlPlane: {replicas: 1}

# yaml-language-server: $schema=../schemas/layer.json
vars:
  dns: 192.0.2.53

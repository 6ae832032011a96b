# yaml-language-server: $schema=../schemas/layer.json
labels: {billing: internal}

# yaml-language-server: $schema=../../schemas/layer.json
labels: {tier: silver}

# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: dev, customer: acme, site: ams2, provider: viti}

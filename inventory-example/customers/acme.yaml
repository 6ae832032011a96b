# yaml-language-server: $schema=../../schemas/layer.json
labels: {account: a-1001}
talos:
  patches:
    registry:
      machine:
        registries:
          mirrors:
            docker.io: {endpoints: ["https://mirror.acme.example"]}

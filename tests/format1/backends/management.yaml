providers:
  core: {cluster-api: {version: v1.12.10}}
  addon: {helm: {version: v0.6.4, variables: {A: b}}}

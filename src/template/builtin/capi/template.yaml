description: Cluster API with the Talos bootstrap and control-plane providers

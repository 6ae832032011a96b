description: Seam's TalosCluster, HardeningProfile and MachineConfig
platform: metal

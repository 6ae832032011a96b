apiVersion: v2
name: fleet
version: 0.0.0
description: The benchmark's fleet as Helm would render it, from the same layers

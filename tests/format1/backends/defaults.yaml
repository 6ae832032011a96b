talos: {version: v1.12.6, configVersion: v1.11}
kubernetes: {version: v1.33.7}
labels: {tier: gold}

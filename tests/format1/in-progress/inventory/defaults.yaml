talos: {version: v1.11.6, configVersion: v1.11}
kubernetes: {version: v1.33.7}

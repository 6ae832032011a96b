apiVersion: v2
name: varve
description: Keeps a fleet of Talos clusters equal to a layered inventory in git
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"

---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    varve.dev/revision: "1"
  name: operations.varve.dev
spec:
  group: varve.dev
  names:
    categories:
      - varve
    kind: Operation
    plural: operations
    shortNames:
      - vop
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".status.state"
          name: State
          priority: 0
          type: string
        - jsonPath: ".status.summary"
          name: Steps
          priority: 0
          type: string
        - jsonPath: ".status.accepted"
          name: Accepted
          priority: 0
          type: date
        - jsonPath: ".status.author"
          name: Author
          priority: 1
          type: string
        - jsonPath: ".status.commit"
          name: Commit
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: "A day-2 operation as it was accepted, and how far it got."
          properties:
            spec:
              description: "Written by people, through varve's commands."
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              description: "Written by varve alone."
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    varve.dev/revision: "1"
  name: fleets.varve.dev
spec:
  group: varve.dev
  names:
    categories:
      - varve
    kind: Fleet
    plural: fleets
    shortNames:
      - vfleet
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
          name: Ready
          priority: 0
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
          name: Reason
          priority: 0
          type: string
        - jsonPath: ".status.clusters"
          name: Clusters
          priority: 0
          type: integer
        - jsonPath: ".status.states.inSync"
          name: "In sync"
          priority: 0
          type: integer
        - jsonPath: ".status.applied.commit"
          name: Applied
          priority: 0
          type: string
        - jsonPath: ".status.applied.time"
          name: "Applied age"
          priority: 0
          type: date
        - jsonPath: ".status.fetched.commit"
          name: Fetched
          priority: 1
          type: string
        - jsonPath: ".status.source"
          name: Source
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: "How far the inventory in git has been applied."
          properties:
            spec:
              description: "Written by people, through varve's commands."
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              description: "Written by varve alone."
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    varve.dev/revision: "1"
  name: managedclusters.varve.dev
spec:
  group: varve.dev
  names:
    categories:
      - varve
    kind: ManagedCluster
    plural: managedclusters
    shortNames:
      - vmc
  scope: Namespaced
  versions:
    - additionalPrinterColumns:
        - jsonPath: ".status.released.facts.backend"
          name: Backend
          priority: 0
          type: string
        - jsonPath: ".status.released.spec.talos.version"
          name: Talos
          priority: 0
          type: string
        - jsonPath: ".status.released.facts.kubernetes"
          name: Kubernetes
          priority: 0
          type: string
        - jsonPath: ".status.state"
          name: State
          priority: 0
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Healthy\")].status"
          name: Healthy
          priority: 0
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Synced\")].reason"
          name: Reason
          priority: 0
          type: string
        - jsonPath: ".status.wave"
          name: Wave
          priority: 1
          type: string
        - jsonPath: ".status.released.time"
          name: Released
          priority: 0
          type: date
        - jsonPath: ".status.released.commit"
          name: Commit
          priority: 1
          type: string
        - jsonPath: ".status.conditions[?(@.type==\"Synced\")].message"
          name: Message
          priority: 1
          type: string
      name: v1alpha1
      schema:
        openAPIV3Schema:
          description: "What varve last released for one cluster. Deleting this deletes nothing else."
          properties:
            spec:
              description: "Written by people, through varve's commands."
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              description: "Written by varve alone."
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
          type: object
      served: true
      storage: true
      subresources:
        status: {}

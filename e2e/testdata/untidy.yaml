# None of these has a PodDisruptionBudget. The scenario gives this one a rollout that can never be scheduled.
apiVersion: apps/v1
kind: Deployment
metadata: {name: stuck}
spec:
  replicas: 2
  selector: {matchLabels: {app: stuck}}
  template:
    metadata: {labels: {app: stuck}}
    spec:
      containers: [{name: app, image: "app:1"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: crasher}
spec:
  replicas: 2
  selector: {matchLabels: {app: crasher}}
  template:
    metadata: {labels: {app: crasher}}
    spec:
      containers: [{name: app, image: "crasher:1"}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      # Both replicas start on one node.
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}
      containers: [{name: app, image: "app:1"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: backup}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {app: backup}}
    spec:
      restartPolicy: Never
      containers: [{name: app, image: "app:1"}]
---
apiVersion: v1
kind: Namespace
metadata: {name: capped}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: pods, namespace: capped}
spec: {hard: {pods: "3"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: capped, namespace: capped}
spec:
  replicas: 5
  selector: {matchLabels: {app: capped}}
  template:
    metadata: {labels: {app: capped}}
    spec:
      containers: [{name: app, image: "app:1"}]

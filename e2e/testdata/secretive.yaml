# "planted-secret" is wherever people leave one. kubectl apply also puts all of it into an annotation of each object.
apiVersion: v1
kind: Secret
metadata: {name: vault}
stringData: {password: planted-secret}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: vault}
data: {password: planted-secret}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vault
  annotations: {note: planted-secret}
spec:
  replicas: 8
  selector: {matchLabels: {app: vault}}
  template:
    metadata:
      labels: {app: vault, control: planted-label}
      annotations: {note: planted-secret}
    spec:
      initContainers: [{name: init, image: "app:1", command: [login, planted-secret]}]
      containers:
      - name: app
        image: "app:1"
        args: [--password=planted-secret]
        env: [{name: PASSWORD, value: planted-secret}]
        envFrom: [{secretRef: {name: vault}}, {configMapRef: {name: vault}}]
        readinessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: planted-secret}]}}
        lifecycle: {preStop: {exec: {command: [logout, planted-secret]}}}
      volumes: [{name: inline, csi: {driver: example.com, volumeAttributes: {password: planted-secret}}}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: ledger}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: data-ledger-0}
  mountOptions: [password=planted-secret]
  csi: {driver: example.com, volumeHandle: planted-secret, volumeAttributes: {password: planted-secret}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-ledger-0
  annotations: {pv.kubernetes.io/bind-completed: "yes", note: planted-secret}
spec: {volumeName: ledger, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      containers: [{name: app, image: "app:1", env: [{name: PASSWORD, value: planted-secret}]}]
  volumeClaimTemplates:
  - metadata: {name: data, annotations: {note: planted-secret}}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
# It has no rule, and so is never called.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: notary}
webhooks:
- name: notary.example.com
  clientConfig: {url: "https://notary.invalid/planted-secret"}
  admissionReviewVersions: [v1]
  sideEffects: None

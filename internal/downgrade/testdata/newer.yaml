# From 1.30: hide ValidatingAdmissionPolicy policy
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: policy}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [daemonsets]}]}
  validations: [{expression: "true"}]
---
# From 1.30: change Pod shop/profile (spec.securityContext.appArmorProfile)
apiVersion: v1
kind: Pod
metadata: {name: profile, namespace: shop}
spec:
  securityContext: {appArmorProfile: {type: RuntimeDefault}}
  containers: [{name: app, image: app}]
---
# From 1.31: change Service shop/close (spec.trafficDistribution)
apiVersion: v1
kind: Service
metadata: {name: close, namespace: shop}
spec: {ports: [{port: 80}], trafficDistribution: PreferClose}
---
# From 1.32: refuse Pod shop/variable (spec.containers[0].env[0].name)
apiVersion: v1
kind: Pod
metadata: {name: variable, namespace: shop}
spec:
  containers: [{name: app, image: app, env: [{name: "Logging:Level", value: hunter2}]}]
---
# From 1.33: refuse Pod shop/sleep (spec.containers[0].lifecycle.preStop.sleep)
apiVersion: v1
kind: Pod
metadata: {name: sleep, namespace: shop}
spec:
  containers: [{name: app, image: app, lifecycle: {preStop: {sleep: {seconds: 0}}}}]
---
# From 1.33: refuse Pod shop/search (spec.dnsConfig.searches[0])
apiVersion: v1
kind: Pod
metadata: {name: search, namespace: shop}
spec:
  dnsConfig: {searches: [_sip.example.com]}
  containers: [{name: app, image: app}]
---
# From 1.33: change Deployment shop/users (spec.template.spec.hostUsers)
apiVersion: apps/v1
kind: Deployment
metadata: {name: users, namespace: shop}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {hostUsers: false, containers: [{name: app, image: app}]}
---
# From 1.33: change Pod shop/groups (spec.securityContext.supplementalGroupsPolicy)
apiVersion: v1
kind: Pod
metadata: {name: groups, namespace: shop}
spec:
  securityContext: {supplementalGroupsPolicy: Strict}
  containers: [{name: app, image: app}]
---
# From 1.33: change Pod shop/selinux (spec.securityContext.seLinuxChangePolicy)
apiVersion: v1
kind: Pod
metadata: {name: selinux, namespace: shop}
spec:
  securityContext: {seLinuxChangePolicy: Recursive}
  containers: [{name: app, image: app}]
---
# From 1.33: change Pod shop/resize (spec.containers[0].resizePolicy)
apiVersion: v1
kind: Pod
metadata: {name: resize, namespace: shop}
spec:
  containers: [{name: app, image: app, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]
---
# From 1.33: hide ServiceCIDR more
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: more}
spec: {cidrs: [100.72.0.0/16]}
---
# From 1.34: refuse Pod shop/spread (spec.topologySpreadConstraints[0].matchLabelKeys[0])
apiVersion: v1
kind: Pod
metadata: {name: spread, namespace: shop, labels: {app: a}}
spec:
  topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}, matchLabelKeys: [app]}
  containers: [{name: app, image: app}]
---
# From 1.34: refuse Service shop/near (spec.trafficDistribution)
apiVersion: v1
kind: Service
metadata: {name: near, namespace: shop}
spec: {ports: [{port: 80}], trafficDistribution: PreferSameNode}
---
# From 1.34: change Pod shop/whole (spec.resources)
apiVersion: v1
kind: Pod
metadata: {name: whole, namespace: shop}
spec:
  resources: {limits: {cpu: "1"}}
  containers: [{name: app, image: app}]
---
# From 1.34: change Deployment shop/claims (spec.template.spec.resourceClaims)
apiVersion: apps/v1
kind: Deployment
metadata: {name: claims, namespace: shop}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {resourceClaims: [{name: gpu, resourceClaimName: gpu}], containers: [{name: app, image: app}]}
---
# From 1.34: hide DeviceClass gpu
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec: {}

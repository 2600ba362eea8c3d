apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: shop}}
---
apiVersion: moorage.dev/v1alpha1
kind: PlacementPolicy
metadata: {name: shop, namespace: shop}
spec:
  strategy: Divide
  mesh: Submariner
  workloads:
  - {apiVersion: apps/v1, kind: Deployment}
  - {apiVersion: apps/v1, kind: StatefulSet}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: main
        image: web:1
        resources: {requests: {cpu: "1"}}
        envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: key}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers: [{name: main, image: cache:1, resources: {requests: {cpu: "1"}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {answer: "n"}
---
apiVersion: v1
kind: Secret
metadata: {name: key, namespace: shop}
stringData: {key: example}

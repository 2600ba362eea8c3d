# Two servers that take any small GPU, and a job that needs two large ones on one PCIe root.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: small-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.isLessThan(quantity('40Gi'))"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve}
spec:
  replicas: 2
  selector: {matchLabels: {app: serve}}
  template:
    metadata: {labels: {app: serve}}
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: small-gpu}]
      containers:
        - name: main
          image: example.com/serve:1
          resources: {requests: {cpu: "4"}, claims: [{name: gpu}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: h100-pair}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 2
            selectors:
              - cel: {expression: "device.attributes['gpu.nvidia.com'].productName == 'NVIDIA H100'"}
      constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: tune}
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: h100-pair}]
      containers:
        - name: main
          image: example.com/tune:1
          resources: {requests: {cpu: "16"}, claims: [{name: gpus}]}

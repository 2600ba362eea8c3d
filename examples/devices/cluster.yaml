# Two nodes whose GPUs are published as devices, two on each PCIe root. A notebook holds two of gpu-1's.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
    - cel: {expression: "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'"}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-0, labels: {kubernetes.io/hostname: gpu-0}}
    status: &size
      allocatable: {cpu: "64", memory: 512Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {kubernetes.io/hostname: gpu-1}}
    status: *size
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: gpu-0-gpu.nvidia.com}
    spec:
      driver: gpu.nvidia.com
      nodeName: gpu-0
      pool: {name: gpu-0, generation: 1, resourceSliceCount: 1}
      devices:
        - &l4
          name: gpu-0
          attributes:
            type: {string: gpu}
            productName: {string: NVIDIA L4}
            resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
          capacity: {memory: {value: 24Gi}}
        - {<<: *l4, name: gpu-1}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: gpu-1-gpu.nvidia.com}
    spec:
      driver: gpu.nvidia.com
      nodeName: gpu-1
      pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
      devices:
        - &left
          name: gpu-0
          attributes:
            type: {string: gpu}
            productName: {string: NVIDIA H100}
            resource.kubernetes.io/pcieRoot: {string: "pci0000:00"}
          capacity: {memory: {value: 80Gi}}
        - {<<: *left, name: gpu-1}
        - &right
          name: gpu-2
          attributes:
            type: {string: gpu}
            productName: {string: NVIDIA H100}
            resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
          capacity: {memory: {value: 80Gi}}
        - {<<: *right, name: gpu-3}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: default, uid: 6c1f0d52-notebook}
spec:
  nodeName: gpu-1
  resourceClaims: [{name: gpus, resourceClaimName: notebook-gpus}]
  containers:
    - name: main
      image: example.com/notebook:1
      resources: {requests: {cpu: "4"}, claims: [{name: gpus}]}
status: {phase: Running}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: notebook-gpus, namespace: default, uid: 9be3a7c4-notebook-gpus}
spec:
  devices:
    requests: [{name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]
status:
  allocation:
    devices:
      results:
        - {request: gpus, driver: gpu.nvidia.com, pool: gpu-1, device: gpu-1}
        - {request: gpus, driver: gpu.nvidia.com, pool: gpu-1, device: gpu-2}
    nodeSelector:
      nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gpu-1]}]}]
  reservedFor: [{resource: pods, name: notebook, uid: 6c1f0d52-notebook}]

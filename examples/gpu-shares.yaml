# A node of two GPUs, and a Deployment whose pods each want 0.4 of one.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: "32", memory: 128Gi, pods: "110", nvidia.com/gpu: "2"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve}
spec:
  replicas: 0
  selector: {matchLabels: {app: serve}}
  template:
    metadata: {labels: {app: serve}, annotations: {gpu-fraction: "0.4"}}
    spec: {containers: [{name: main, image: example.com/serve}]}

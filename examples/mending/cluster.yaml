# A gang of three runs in rack-1, beside a small pod. Rack-2 is empty.
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {kubernetes.io/hostname: node-1, topology.kubernetes.io/rack: rack-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {kubernetes.io/hostname: node-2, topology.kubernetes.io/rack: rack-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-3
  labels: {kubernetes.io/hostname: node-3, topology.kubernetes.io/rack: rack-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-4
  labels: {kubernetes.io/hostname: node-4, topology.kubernetes.io/rack: rack-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-5
  labels: {kubernetes.io/hostname: node-5, topology.kubernetes.io/rack: rack-2}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-6
  labels: {kubernetes.io/hostname: node-6, topology.kubernetes.io/rack: rack-2}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-7
  labels: {kubernetes.io/hostname: node-7, topology.kubernetes.io/rack: rack-2}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-8
  labels: {kubernetes.io/hostname: node-8, topology.kubernetes.io/rack: rack-2}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: train}
spec:
  minMember: 3
  networkTopology: {mode: hard, highestTierAllowed: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-0
  annotations: {scheduling.k8s.io/group-name: train, moorage.dev/restart-after: 15m}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: train, uid: train, controller: true}]
spec:
  nodeName: node-1
  containers: [{name: trainer, image: example.com/training:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-1
  annotations: {scheduling.k8s.io/group-name: train, moorage.dev/restart-after: 15m}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: train, uid: train, controller: true}]
spec:
  nodeName: node-2
  containers: [{name: trainer, image: example.com/training:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-2
  annotations: {scheduling.k8s.io/group-name: train, moorage.dev/restart-after: 15m}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: train, uid: train, controller: true}]
spec:
  nodeName: node-3
  containers: [{name: trainer, image: example.com/training:1, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-0
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: embed, uid: embed, controller: true}]
spec:
  nodeName: node-4
  containers: [{name: server, image: example.com/embed:1, resources: {limits: {nvidia.com/gpu: 1}}}]
status: {phase: Running}

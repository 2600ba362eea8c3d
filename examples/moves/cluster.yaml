# Two racks of three nodes with 8 GPUs each. Small pods are scattered over them.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-1
      labels:
        kubernetes.io/hostname: node-1
        topology.kubernetes.io/rack: rack-1
        node.kubernetes.io/instance-type: a100
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-2
      labels:
        kubernetes.io/hostname: node-2
        topology.kubernetes.io/rack: rack-1
        node.kubernetes.io/instance-type: a100
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-3
      labels:
        kubernetes.io/hostname: node-3
        topology.kubernetes.io/rack: rack-1
        node.kubernetes.io/instance-type: a100
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-4
      labels:
        kubernetes.io/hostname: node-4
        topology.kubernetes.io/rack: rack-2
        node.kubernetes.io/instance-type: h100
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-5
      labels:
        kubernetes.io/hostname: node-5
        topology.kubernetes.io/rack: rack-2
        node.kubernetes.io/instance-type: h100
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-6
      labels:
        kubernetes.io/hostname: node-6
        topology.kubernetes.io/rack: rack-2
        node.kubernetes.io/instance-type: h100
    status:
      allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: embed-a
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]
    spec:
      nodeName: node-1
      containers: [{name: main, image: embed, resources: {limits: {nvidia.com/gpu: 1}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: rank-a
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rank, uid: rank, controller: true}]
    spec:
      nodeName: node-2
      containers: [{name: main, image: rank, resources: {limits: {nvidia.com/gpu: 2}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: chat-a
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]
    spec:
      nodeName: node-4
      containers: [{name: main, image: chat, resources: {limits: {nvidia.com/gpu: 6}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: notebook
    spec:
      nodeName: node-5
      containers: [{name: main, image: notebook, resources: {limits: {nvidia.com/gpu: 1}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: chat-b
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]
    spec:
      nodeName: node-6
      containers: [{name: main, image: chat, resources: {limits: {nvidia.com/gpu: 6}}}]
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: embed-b
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]
    spec:
      nodeName: node-6
      containers: [{name: main, image: embed, resources: {limits: {nvidia.com/gpu: 1}}}]
    status: {phase: Running}

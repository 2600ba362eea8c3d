# A dump of 24 GPUs that two teams share. Speech borrows 8 of vision's, and has one more Job waiting.
apiVersion: v1
kind: Node
metadata: {name: gpu-1, uid: node-1, labels: {kubernetes.io/hostname: gpu-1, example.com/gpu: h100}}
status: {allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2, uid: node-2, labels: {kubernetes.io/hostname: gpu-2, example.com/gpu: h100}}
status: {allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-3, uid: node-3, labels: {kubernetes.io/hostname: gpu-3, example.com/gpu: h100}}
status: {allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100, uid: flavor-h100}
spec: {nodeLabels: {example.com/gpu: h100}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision, uid: queue-vision}
spec:
  cohortName: research
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision, uid: local-vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech, uid: queue-speech}
spec:
  cohortName: research
  namespaceSelector: {}
  preemption: {reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech, uid: local-speech}
spec: {clusterQueue: speech}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: segment
  uid: job-segment
  creationTimestamp: "2026-03-02T08:00:00Z"
  labels: {kueue.x-k8s.io/queue-name: vision}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: segment-0
  uid: pod-segment
  annotations: {moorage.dev/estimated-run-time: 12h}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: segment, uid: job-segment, controller: true}]
spec:
  nodeName: gpu-1
  containers: [{name: main, image: example.com/train:1, resources: {requests: {nvidia.com/gpu: 8}, limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-02T08:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  uid: job-transcribe
  creationTimestamp: "2026-03-02T09:00:00Z"
  labels: {kueue.x-k8s.io/queue-name: speech}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: transcribe-0
  uid: pod-transcribe
  annotations: {moorage.dev/estimated-run-time: 6h}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: transcribe, uid: job-transcribe, controller: true}]
spec:
  nodeName: gpu-2
  containers: [{name: main, image: example.com/train:1, resources: {requests: {nvidia.com/gpu: 8}, limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-02T09:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: translate
  uid: job-translate
  creationTimestamp: "2026-03-02T10:00:00Z"
  labels: {kueue.x-k8s.io/queue-name: speech}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 8}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: translate-0
  uid: pod-translate
  annotations: {moorage.dev/estimated-run-time: 8h}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: translate, uid: job-translate, controller: true}]
spec:
  nodeName: gpu-3
  containers: [{name: main, image: example.com/train:1, resources: {requests: {nvidia.com/gpu: 8}, limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: "2026-03-02T10:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  uid: job-tune
  creationTimestamp: "2026-03-02T11:00:00Z"
  labels: {kueue.x-k8s.io/queue-name: speech}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 8}}}]

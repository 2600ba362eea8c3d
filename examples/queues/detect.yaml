# A Job that vision has the quota for.
apiVersion: batch/v1
kind: Job
metadata:
  name: detect
  labels: {kueue.x-k8s.io/queue-name: vision}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.com/train:1, resources: {limits: {nvidia.com/gpu: 8}}}]

# One group of three pods that asks for a single rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: training
spec:
  networkTopology:
    mode: hard
    highestTierAllowed: 1
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        containers:
          - name: trainer
            image: example.com/training:1
            resources:
              limits:
                nvidia.com/gpu: 8

# Allows moves. A gang that has lost a node does not wait for `after`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - name: Moves
        args: {after: 30m}

# The Prometheus operator's kinds, for `--kinds`. The reloaders have the operator's default size. If yours runs with
# --config-reloader-cpu-request or the like, change them here.
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
requires: spec.shardingStrategy.mode != "Topology"
podSets:
- $for: shard in spec.shards | 1
  name:
    $when: shard == 0
    $then: prometheus-$(metadata.name)
    $else: prometheus-$(metadata.name)-shard-$(shard)
  count: $(spec.replicas | 1)
  selector:
    $base: &all-shards
      app.kubernetes.io/name: prometheus
      app.kubernetes.io/instance: $(metadata.name)
      app.kubernetes.io/managed-by: prometheus-operator
      operator.prometheus.io/name: $(metadata.name)
      prometheus: $(metadata.name)
    operator.prometheus.io/shard: $(shard)
  template:
    metadata: {labels: $(spec.podMetadata.labels), annotations: $(spec.podMetadata.annotations)}
    spec:
      initContainers:
      - name: init-config-reloader
        resources: &reloader {requests: {cpu: 10m, memory: 50Mi}, limits: {cpu: 10m, memory: 50Mi}}
      - $(spec.initContainers)
      containers:
      - name: prometheus
        image: $(spec.image)
        resources: $(spec.resources)
        ports: [{$when: spec.listenLocal != true, containerPort: 9090}]
      - {name: config-reloader, resources: *reloader}
      - {$when: spec.thanos, name: thanos-sidecar, resources: $(spec.thanos.resources)}
      - $(spec.containers)
      hostNetwork: $(spec.hostNetwork)
      schedulerName: $(spec.schedulerName)
      priorityClassName: $(spec.priorityClassName)
      nodeSelector: $(spec.nodeSelector)
      tolerations: $(spec.tolerations)
      affinity: $(spec.affinity)
      topologySpreadConstraints:
      - $for: spread in spec.topologySpreadConstraints
        $base: $(spread)
        additionalLabelSelectors: null
        labelSelector:
          $when: spread.additionalLabelSelectors
          matchLabels:
            $base: *all-shards
            operator.prometheus.io/shard: {$when: spread.additionalLabelSelectors == "OnShard", $then: "$(shard)"}
      volumes:
      - $when: [spec.storage.ephemeral, spec.storage.emptyDir == null]
        name: prometheus-$(metadata.name)-db
        ephemeral: $(spec.storage.ephemeral)
      - $(spec.volumes)
  claims:
  - $when: [spec.storage, spec.storage.emptyDir == null, spec.storage.ephemeral == null]
    name:
      $when: spec.storage.volumeClaimTemplate.metadata.name
      $then: $(spec.storage.volumeClaimTemplate.metadata.name)-$(pod)
      $else: prometheus-$(metadata.name)-db-$(pod)
    spec:
      $base: $(spec.storage.volumeClaimTemplate.spec)
      accessModes: $(spec.storage.volumeClaimTemplate.spec.accessModes | ["ReadWriteOnce"])
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: PrometheusAgent
requires: [spec.mode != "DaemonSet", spec.shardingStrategy.mode != "Topology"]
podSets:
- $for: shard in spec.shards | 1
  name:
    $when: shard == 0
    $then: prom-agent-$(metadata.name)
    $else: prom-agent-$(metadata.name)-shard-$(shard)
  count: $(spec.replicas | 1)
  selector:
    $base: &all-shards
      app.kubernetes.io/name: prometheus-agent
      app.kubernetes.io/instance: $(metadata.name)
      app.kubernetes.io/managed-by: prometheus-operator
      operator.prometheus.io/name: $(metadata.name)
    operator.prometheus.io/shard: $(shard)
  template:
    metadata: {labels: $(spec.podMetadata.labels), annotations: $(spec.podMetadata.annotations)}
    spec:
      initContainers:
      - name: init-config-reloader
        resources: &reloader {requests: {cpu: 10m, memory: 50Mi}, limits: {cpu: 10m, memory: 50Mi}}
      - $(spec.initContainers)
      containers:
      - name: prometheus
        image: $(spec.image)
        resources: $(spec.resources)
        ports: [{$when: spec.listenLocal != true, containerPort: 9090}]
      - {name: config-reloader, resources: *reloader}
      - $(spec.containers)
      hostNetwork: $(spec.hostNetwork)
      schedulerName: $(spec.schedulerName)
      priorityClassName: $(spec.priorityClassName)
      nodeSelector: $(spec.nodeSelector)
      tolerations: $(spec.tolerations)
      affinity: $(spec.affinity)
      topologySpreadConstraints:
      - $for: spread in spec.topologySpreadConstraints
        $base: $(spread)
        additionalLabelSelectors: null
        labelSelector:
          $when: spread.additionalLabelSelectors
          matchLabels:
            $base: *all-shards
            operator.prometheus.io/shard: {$when: spread.additionalLabelSelectors == "OnShard", $then: "$(shard)"}
      volumes:
      - $when: [spec.storage.ephemeral, spec.storage.emptyDir == null]
        name: prom-agent-$(metadata.name)-db
        ephemeral: $(spec.storage.ephemeral)
      - $(spec.volumes)
  claims:
  - $when: [spec.storage, spec.storage.emptyDir == null, spec.storage.ephemeral == null]
    name:
      $when: spec.storage.volumeClaimTemplate.metadata.name
      $then: $(spec.storage.volumeClaimTemplate.metadata.name)-$(pod)
      $else: prom-agent-$(metadata.name)-db-$(pod)
    spec:
      $base: $(spec.storage.volumeClaimTemplate.spec)
      accessModes: $(spec.storage.volumeClaimTemplate.spec.accessModes | ["ReadWriteOnce"])
---
apiVersion: monitoring.coreos.com/v1
kind: Alertmanager
podSets:
- name: alertmanager-$(metadata.name)
  count: $(spec.replicas | 1)
  selector:
    app.kubernetes.io/name: alertmanager
    app.kubernetes.io/instance: $(metadata.name)
    app.kubernetes.io/managed-by: prometheus-operator
    alertmanager: $(metadata.name)
  template:
    metadata: {labels: $(spec.podMetadata.labels), annotations: $(spec.podMetadata.annotations)}
    spec:
      initContainers:
      - name: init-config-reloader
        resources: &reloader {requests: {cpu: 10m, memory: 50Mi}, limits: {cpu: 10m, memory: 50Mi}}
      - $(spec.initContainers)
      containers:
      - name: alertmanager
        image: $(spec.image)
        resources:
          $base: $(spec.resources)
          requests:
            memory: $(spec.resources.requests.memory | "200Mi")
        ports: [{containerPort: 9094}]
      - {name: config-reloader, resources: *reloader}
      - $(spec.containers)
      hostNetwork: $(spec.hostNetwork)
      schedulerName: $(spec.schedulerName)
      priorityClassName: $(spec.priorityClassName)
      nodeSelector: $(spec.nodeSelector)
      tolerations: $(spec.tolerations)
      affinity: $(spec.affinity)
      topologySpreadConstraints: $(spec.topologySpreadConstraints)
      volumes:
      - $when: [spec.storage.ephemeral, spec.storage.emptyDir == null]
        name: alertmanager-$(metadata.name)-db
        ephemeral: $(spec.storage.ephemeral)
      - $(spec.volumes)
  claims:
  - $when: [spec.storage, spec.storage.emptyDir == null, spec.storage.ephemeral == null]
    name:
      $when: spec.storage.volumeClaimTemplate.metadata.name
      $then: $(spec.storage.volumeClaimTemplate.metadata.name)-$(pod)
      $else: alertmanager-$(metadata.name)-db-$(pod)
    spec:
      $base: $(spec.storage.volumeClaimTemplate.spec)
      accessModes: $(spec.storage.volumeClaimTemplate.spec.accessModes | ["ReadWriteOnce"])
---
apiVersion: monitoring.coreos.com/v1
kind: ThanosRuler
podSets:
- name: thanos-ruler-$(metadata.name)
  count: $(spec.replicas | 1)
  selector:
    app.kubernetes.io/name: thanos-ruler
    app.kubernetes.io/instance: $(metadata.name)
    app.kubernetes.io/managed-by: prometheus-operator
    thanos-ruler: $(metadata.name)
  template:
    metadata: {labels: $(spec.podMetadata.labels), annotations: $(spec.podMetadata.annotations)}
    spec:
      initContainers: $(spec.initContainers)
      containers:
      - name: thanos-ruler
        image: $(spec.image)
        resources:
          $base: $(spec.resources)
          requests:
            memory: $(spec.resources.requests.memory | "200Mi")
      - name: config-reloader
        resources: {requests: {cpu: 10m, memory: 50Mi}, limits: {cpu: 10m, memory: 50Mi}}
      - $(spec.containers)
      schedulerName: $(spec.schedulerName)
      priorityClassName: $(spec.priorityClassName)
      nodeSelector: $(spec.nodeSelector)
      tolerations: $(spec.tolerations)
      affinity: $(spec.affinity)
      topologySpreadConstraints: $(spec.topologySpreadConstraints)
      volumes:
      - $when: [spec.storage.ephemeral, spec.storage.emptyDir == null]
        name: thanos-ruler-$(metadata.name)-data
        ephemeral: $(spec.storage.ephemeral)
      - $(spec.volumes)
  claims:
  - $when: [spec.storage, spec.storage.emptyDir == null, spec.storage.ephemeral == null]
    name:
      $when: spec.storage.volumeClaimTemplate.metadata.name
      $then: $(spec.storage.volumeClaimTemplate.metadata.name)-$(pod)
      $else: thanos-ruler-$(metadata.name)-data-$(pod)
    spec:
      $base: $(spec.storage.volumeClaimTemplate.spec)
      accessModes: $(spec.storage.volumeClaimTemplate.spec.accessModes | ["ReadWriteOnce"])

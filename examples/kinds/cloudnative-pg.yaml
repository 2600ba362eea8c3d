# CloudNativePG's instances, for `--kinds`. Not described: the Jobs that fill a new instance's volume, which ask for
# what the instance does and end before it starts, the operator's disruption budgets, and plugins' sidecars.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
requires: metadata.annotations["cnpg.io/podPatch"] == null
podSets:
- $when: metadata.annotations["cnpg.io/hibernation"] != "on"
  name: $(metadata.name)
  firstOrdinal: 1
  count: $(spec.instances | 1)
  selector: &instances
    cnpg.io/cluster: $(metadata.name)
    cnpg.io/podRole: instance
  template:
    metadata:
      labels:
        $base: $(spec.inheritedMetadata.labels)
        app.kubernetes.io/name: postgresql
        app.kubernetes.io/instance: $(metadata.name)
        app.kubernetes.io/component: database
        app.kubernetes.io/managed-by: cloudnative-pg
      annotations: $(spec.inheritedMetadata.annotations)
    spec:
      initContainers:
      - {name: bootstrap-controller, resources: $(spec.resources)}
      containers:
      - name: postgres
        image: $(spec.imageName | status.image)
        resources: $(spec.resources)
      schedulerName: $(spec.schedulerName)
      priorityClassName: $(spec.priorityClassName)
      nodeSelector: $(spec.affinity.nodeSelector)
      tolerations: $(spec.affinity.tolerations)
      topologySpreadConstraints: $(spec.topologySpreadConstraints)
      affinity:
        nodeAffinity: $(spec.affinity.nodeAffinity)
        podAffinity: $(spec.affinity.additionalPodAffinity)
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - $when:
            - spec.affinity.enablePodAntiAffinity != false
            - spec.affinity.podAntiAffinityType == "required"
            $then: &apart
              topologyKey: $(spec.affinity.topologyKey | "kubernetes.io/hostname")
              labelSelector: {matchLabels: *instances}
          - $(spec.affinity.additionalPodAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution)
          preferredDuringSchedulingIgnoredDuringExecution:
          - $when:
            - spec.affinity.enablePodAntiAffinity != false
            - spec.affinity.podAntiAffinityType | "preferred" == "preferred"
            weight: 100
            podAffinityTerm: *apart
          - $(spec.affinity.additionalPodAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution)
  claims:
  - name: $(pod)
    spec:
      $base: $(spec.storage.pvcTemplate)
      accessModes: $(spec.storage.pvcTemplate.accessModes | ["ReadWriteOnce"])
      storageClassName: $(spec.storage.storageClass)
      resources: {requests: {storage: $(spec.storage.size)}}
  - $when: spec.walStorage
    name: $(pod)-wal
    spec:
      $base: $(spec.walStorage.pvcTemplate)
      accessModes: $(spec.walStorage.pvcTemplate.accessModes | ["ReadWriteOnce"])
      storageClassName: $(spec.walStorage.storageClass)
      resources: {requests: {storage: $(spec.walStorage.size)}}
  - $for: space in spec.tablespaces
    name: $(pod)-tbs-$(space.name)
    spec:
      $base: $(space.storage.pvcTemplate)
      accessModes: $(space.storage.pvcTemplate.accessModes | ["ReadWriteOnce"])
      storageClassName: $(space.storage.storageClass)
      resources: {requests: {storage: $(space.storage.size)}}
---
apiVersion: postgresql.cnpg.io/v1
kind: Pooler
podSets:
- count: $(spec.instances | 1)
  selector: {cnpg.io/poolerName: $(metadata.name)}
  template: $(spec.template)

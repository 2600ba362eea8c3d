# `moorage fleet plan` wrote 2_shop_statefulset_cache.yaml, and will replace or remove it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  namespace: shop
spec:
  replicas: 2
  selector:
    matchLabels:
      app: cache
  template:
    metadata:
      labels:
        app: cache
    spec:
      containers:
      - name: main
        image: cache:1
        resources:
          requests:
            cpu: "1"

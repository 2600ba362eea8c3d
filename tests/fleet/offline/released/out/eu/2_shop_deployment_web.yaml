# `moorage fleet plan` wrote 2_shop_deployment_web.yaml, and will replace or remove it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  replicas: 4
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - name: main
        image: web:1
        resources:
          requests:
            cpu: "1"
        envFrom:
        - configMapRef:
            name: settings
        - secretRef:
            name: key

# `moorage fleet plan` wrote 1_shop_service_web.yaml, and will replace or remove it.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
spec:
  selector:
    app: web
  ports:
  - port: 80

# `moorage fleet plan` wrote 1_shop_serviceexport_web.yaml, and will replace or remove it.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata:
  name: web
  namespace: shop

# `moorage fleet plan` wrote 1_shop_configmap_settings.yaml, and will replace or remove it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: shop
data:
  answer: "n"

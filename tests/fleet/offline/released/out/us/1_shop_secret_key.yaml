# `moorage fleet plan` wrote 1_shop_secret_key.yaml, and will replace or remove it.
apiVersion: v1
kind: Secret
metadata:
  name: key
  namespace: shop
stringData:
  key: example

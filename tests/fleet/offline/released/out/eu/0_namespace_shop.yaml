# `moorage fleet plan` wrote 0_namespace_shop.yaml, and will replace or remove it.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    team: shop

"""Which clusters. It is built on the single-cluster product, which never imports it."""

"""What `moorage install` prints: manifests, rights and CRDs."""

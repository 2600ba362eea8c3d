"""Chooses the node and the GPU that leave the least GPU unusable for the shapes of pod that the cluster runs."""

"""KubeRay's kinds. Each of them runs its pods as a RayCluster."""

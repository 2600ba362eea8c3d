"""Devices and the claims on them: which devices a selector accepts, and which of one node's a pod would get."""

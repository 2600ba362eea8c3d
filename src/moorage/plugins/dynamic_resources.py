"""Upstream's device allocation, which Moorage does not do: UnhonouredFields refuses a pod that has device claims.

The plugin exists so that configurations can name it.
"""

from moorage.framework.internal_plugin import InternalPlugin


class DynamicResources(InternalPlugin):
    name = "DynamicResources"

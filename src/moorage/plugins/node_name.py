"""Upstream's check of `spec.nodeName`.

A pod that names its node is bound already and never enters a cycle, there or here. The plugin exists so that
configurations can name it.
"""

from moorage.framework.internal_plugin import InternalPlugin


class NodeName(InternalPlugin):
    name = "NodeName"

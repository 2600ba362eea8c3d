"""The scheduler's configuration: KubeSchedulerConfiguration v1, presets, and the plugins that a profile runs.

Documents of any version are read by `moorage.api.config.reading`, which a run without a file never imports.
"""

from moorage.api.config.model import Configuration

__all__ = ["Configuration"]

"""From flags and files to the settings of an engine."""

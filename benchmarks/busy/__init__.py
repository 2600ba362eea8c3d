"""A cluster that is never quiet: `cluster` is what it holds, `stream` what happens to it, and `measure` the method."""

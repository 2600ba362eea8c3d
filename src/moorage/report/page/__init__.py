"""One self-contained page for every command that draws a cluster or a fleet."""

"""Each project's rules of quota. They know the tree and its accounts, and nothing of nodes."""

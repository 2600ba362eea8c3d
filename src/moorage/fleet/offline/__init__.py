"""`fleet plan` and `fleet status`: one answer from files or from clusters that are read once."""

"""Room that is reserved for work that has waited long, and lent to other work meanwhile."""

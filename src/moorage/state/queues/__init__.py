"""Queues: their tree, which pods belong to which work, and what each is charged."""

"""Work in queues: its line, its admission, and what is reclaimed for it. Loaded only where there are queues."""

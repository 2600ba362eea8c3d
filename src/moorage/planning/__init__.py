"""The questions: plan, explain, capacity, resilience, compare and recommend."""

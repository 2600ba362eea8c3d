"""Runs the scheduler for a long time under churn and faults. See docs/design/benchmarks.md."""

"""Faults under load on a replicated cluster, and a check of every record afterwards. See docs/faults.md."""

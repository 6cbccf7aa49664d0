"""The hierarchical timing wheel, as pages of timers. Imports neither Kafka nor RocksDB."""

"""For programs that schedule and receive records. Imports neither RocksDB nor Faust."""

"""What users write and read: headers, times and error codes. Imports neither Kafka nor RocksDB."""

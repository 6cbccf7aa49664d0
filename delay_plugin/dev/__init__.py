"""A real Kafka on this machine, for `delay-plugin dev`, the demo and tests."""

"""Delayed delivery for Apache Kafka: on time and exactly once."""

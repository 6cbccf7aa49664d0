"""Everything that talks to a Kafka cluster."""

"""The process that joins the core, the store and Kafka."""

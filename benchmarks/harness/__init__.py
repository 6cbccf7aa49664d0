"""What the scenarios share: a broker, a deployment, timers to send, and the checks on what arrives."""

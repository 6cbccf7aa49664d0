"""What operators do to a running deployment. `client.Operator` asks, and each worker's `desk.Desk` answers."""

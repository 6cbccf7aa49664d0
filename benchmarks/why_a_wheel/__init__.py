"""The wheel beside three other ways to hold timers. No broker, and a simulated clock."""

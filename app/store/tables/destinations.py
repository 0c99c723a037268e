"""Where incidents are sent, and what waits to be sent."""

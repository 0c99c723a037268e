"""How alerting flows are folded into incidents."""

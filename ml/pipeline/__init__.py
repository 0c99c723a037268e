"""From flows to scored flows and incidents: one core, with a driver for files and one for live traffic."""

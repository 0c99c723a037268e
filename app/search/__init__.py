"""Finding stored flows, alerting or not."""

"""Background jobs: asking for them and watching them."""

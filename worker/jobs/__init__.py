"""One module per job kind, each with `run(attempt)`."""

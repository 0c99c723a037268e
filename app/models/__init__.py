"""Training models, putting them to work, and seeing how good they are."""

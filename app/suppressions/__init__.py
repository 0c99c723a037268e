"""Rules that keep known traffic out of the queue."""

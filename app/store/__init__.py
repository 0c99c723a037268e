"""What Flowglass keeps: tables in SQL and files in the data directory."""

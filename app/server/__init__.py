"""The web server: it assembles the features into one Flask app, and runs that under gunicorn."""

"""What `gunicorn wsgi:app` reads in a checkout."""

from app.server.supervisor import GUNICORN_WORKER, THREADS

worker_class = GUNICORN_WORKER
threads = THREADS

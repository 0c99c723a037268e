"""The kinds of job, and the Celery queue of each."""

QUEUES = {"score": 2, "train": 1, "profile": 1, "explain": 1}
"""How many tasks of each queue one worker runs at once. Scoring has slots of its own, so it waits for no slow kind."""
PIECES = ".pieces"
"""Added to a queue's name, it names the queue for the pieces of its large jobs."""
KINDS = {
    "read": "score",
    "score": "score",
    "evaluate": "score",
    "import_model": "score",
    "demo": "score",
    "adapt": "score",
    "drift": "score",
    "train": "train",
    "candidate": "train",
    "baseline": "train",
    "select": "train",
    "study": "train",
    "profile": "profile",
    "threat_list": "profile",
    "explain": "explain",
}
"""Each kind's queue. Its work is in the module of the same name under `worker.jobs`."""

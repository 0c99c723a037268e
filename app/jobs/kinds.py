"""The kinds of job, and which may run side by side."""

LANES = {"training": 1, "quick": 2, "profiling": 1, "explaining": 1}
"""How many jobs of each lane one worker runs at once. Scoring waits behind none of the slow kinds."""
KINDS = {
    "read": "quick",
    "profile": "profiling",
    "score": "quick",
    "evaluate": "quick",
    "import_model": "quick",
    "demo": "quick",
    "adapt": "quick",
    "drift": "quick",
    "explain": "explaining",
    "candidate": "training",
    "select": "training",
    "study": "training",
    "train": "training",
}
"""Each kind's lane. Its work is in the module of the same name under `worker.jobs`."""

def watch_drift() -> None:
    pass

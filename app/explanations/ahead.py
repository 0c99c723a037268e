def explain_ahead() -> None:
    pass

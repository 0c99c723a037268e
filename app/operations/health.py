def report_trouble() -> None:
    pass

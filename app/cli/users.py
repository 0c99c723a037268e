import click


@click.command()
def user() -> None:
    raise NotImplementedError

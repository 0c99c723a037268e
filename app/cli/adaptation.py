import click


@click.command()
def adapt() -> None:
    raise NotImplementedError

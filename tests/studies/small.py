"""Small flows and quick studies for these tests."""

from ml.models.train_options import SelectOptions
from ml.preparation.splits import split_examples
from ml.preparation.task import make_task
from ml.runtime.progress import Progress
from ml.studies.options import options_for
from ml.studies.runner import StudyInput, run_study
from tests.models.generated import examples_of


class Log(Progress):
    def __init__(self):
        super().__init__()
        self.lines, self.shown = [], []

    def log(self, text):
        self.lines.append(text)

    def show(self, done):
        self.shown.append(done)


def task_of(flows):
    examples = examples_of(flows)
    return make_task(examples, split_examples(examples, SelectOptions()), 0)


def study(name, path, folder, others=None, progress=None, **choices):
    options = options_for(name)(**{"recipe": "trees", "folds": 2, "features": "core", **choices})
    sources = {role: [StudyInput(file.name, [file])] for role, file in (others or {}).items()}
    return run_study(name, StudyInput(path.name, [path]), sources, options, folder, progress or Progress())


def item(result, title):
    return next(each for each in result.items if each.title == title)


def rows(result, title):
    """A table's cells, by the first column and then by heading."""
    table = next(each for each in result.items if each.title == title and each.kind == "table")
    return {
        row[0]: {heading: cell for (heading, _), cell in zip(table.columns, row, strict=True)} for row in table.rows
    }

"""Training, saving, evaluating and explaining a model."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ml.errors import InputError
from ml.evaluation.summary import evaluate_files, headline
from ml.explain.files import explain_row
from ml.flows.readers import ReadOptions, names_of, read_flows
from ml.notebook.frames import Data, File, opened, print_notes
from ml.notebook.results import Evaluation, Explanation
from ml.notebook.scoring import Scored, score
from ml.runtime.terminal import progress_bar

if TYPE_CHECKING:
    from ml.explain.flow import Method
    from ml.models.manifest import TrainingReport
    from ml.models.model import TrainedModel


@dataclass(eq=False)
class Model:
    """What `train` and `load` give. Each method that takes flows also takes the options of `read`."""

    fitted: "TrainedModel"
    report: "TrainingReport"

    @property
    def evaluation(self) -> Evaluation:
        """Its figures on the flows that training held out."""
        return Evaluation(self.report.evaluation)

    def save(self, path: File) -> None:
        """Write the file that `load`, the commands and the Models page take."""
        from ml.models.archive import save_model

        save_model(self.fitted, self.report, Path(path).expanduser())

    def score(self, data: Data, **options: Any) -> Scored:
        """Score every flow by this model and the behaviours. The options are those of `ml.score`."""
        return score(data, self, **options)

    def evaluate(self, data: Data, *, capture_order: bool = False, **options: Any) -> Evaluation:
        """Measure the model alone on labelled flows."""
        read = ReadOptions(**options)
        with opened(data) as source, progress_bar("Evaluating") as progress:
            return Evaluation(evaluate_files(self.fitted, source.paths, read, progress, capture_order=capture_order))

    def explain(
        self,
        data: Data,
        row: Hashable,
        method: "Method" = "shap",
        *,
        pathway: str | None = None,
        seed: int = 0,
        capture_order: bool = False,
        **options: Any,
    ) -> Explanation:
        """Say why one flow gets its score. `row` is its label in the `flows` that `score` gives for the same data."""
        from ml.explain.flow import Method

        if method not in get_args(Method):
            raise InputError(f"There is no method {method!r}; choose one of: {', '.join(get_args(Method))}.")
        read = ReadOptions(**options)
        with opened(data) as source:
            choices: dict[str, Any] = {"pathway": pathway, "seed": seed, "capture_order": capture_order}
            position = source.position(row, read)
            return Explanation(explain_row(self.fitted, source.paths, read, position, method, **choices))

    def __repr__(self) -> str:
        manifest = self.fitted.manifest
        return "\n".join(
            [
                f"A {manifest.recipe} model of {len(manifest.features)} features, "
                f"with a false-alarm budget of {manifest.false_alarms:.2%}.",
                *manifest.adapted,
                *headline(self.report.evaluation),
            ]
        )


def train(data: Data, **options: Any) -> Model:
    """Train on labelled flows, of which a part is held out for `evaluation`.

    The options are those of `flowglass train`, such as `recipe`, `false_alarms`, `features`, `withhold` and `seed`.
    """
    from ml import training
    from ml.models.train_options import TrainOptions

    read = ReadOptions(**{name: options.pop(name) for name in ReadOptions.model_fields if name in options})
    chosen = TrainOptions(**options)
    with opened(data) as source, progress_bar() as progress:
        stream = read_flows(source.paths, read, events=chosen.reads_names)
        trained = training.train(stream, names_of(source.paths), chosen, progress)
    print_notes(stream.receipt)
    return Model(trained.model, trained.report)


def load(path: File) -> Model:
    """Open a model file, after checking that it can run no code."""
    from ml.models.archive import load_model, load_report

    file = Path(path).expanduser()
    return Model(load_model(file), load_report(file))

"""Flowglass for pandas users: files or DataFrames in, DataFrames out. `ml` exports these names."""

from ml.notebook.frames import read
from ml.notebook.models import Model, load, train
from ml.notebook.results import Evaluation, Explanation
from ml.notebook.scoring import Scored, score

__all__ = ["Evaluation", "Explanation", "Model", "Scored", "load", "read", "score", "train"]

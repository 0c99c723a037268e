"""The grey wolf optimizer, from NiaPy."""

from niapy.algorithms.basic import GreyWolfOptimizer

from ml.preparation.task import Task
from ml.progress import Progress
from ml.selection import Choice
from ml.selection.fitness import POPULATION, Fitness
from ml.selection.swarms import search


def choose(task: Task, keep: int, progress: Progress) -> Choice:
    return search(GreyWolfOptimizer(POPULATION, seed=task.seed), Fitness(task, keep, progress))

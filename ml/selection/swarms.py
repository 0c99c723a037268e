"""Particle swarm and grey wolf optimization, from NiaPy, on the shared fitness."""

import numpy as np
from niapy.algorithms import Algorithm
from niapy.algorithms.basic import GreyWolfOptimizer, ParticleSwarmAlgorithm
from niapy.problems import Problem
from niapy.task import Task

from ml.preparation.task import TrainingTask
from ml.runtime.progress import Progress
from ml.selection import SelectorResult
from ml.selection.fitness import EVALUATIONS, POPULATION, Fitness


def search(algorithm: Algorithm, fitness: Fitness) -> SelectorResult:
    class Masks(Problem):
        def _evaluate(self, position: np.ndarray) -> float:
            # The grey wolf's step grows with a position's distance from the origin, so the cube is centred there.
            return -fitness(position + 0.5)

    algorithm.run(Task(Masks(fitness.size, -0.5, 0.5), max_evals=EVALUATIONS))
    # Outside the main thread, NiaPy stores an exception and returns.
    if algorithm.bad_run():
        raise algorithm.exception
    return fitness.choice()


def choose_pso(task: TrainingTask, keep: int, progress: Progress) -> SelectorResult:
    """The settings are Clerc and Kennedy's constriction coefficients."""
    swarm = ParticleSwarmAlgorithm(POPULATION, c1=1.496, c2=1.496, w=0.73, seed=task.seed)
    return search(swarm, Fitness(task, keep, progress))


def choose_gwo(task: TrainingTask, keep: int, progress: Progress) -> SelectorResult:
    return search(GreyWolfOptimizer(POPULATION, seed=task.seed), Fitness(task, keep, progress))

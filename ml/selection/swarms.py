"""Running one of NiaPy's swarm algorithms on the shared fitness."""

import numpy as np
from niapy.algorithms import Algorithm
from niapy.problems import Problem
from niapy.task import Task

from ml.selection import Choice
from ml.selection.fitness import EVALUATIONS, Fitness


def search(algorithm: Algorithm, fitness: Fitness) -> Choice:
    class Masks(Problem):
        def _evaluate(self, position: np.ndarray) -> float:
            # The grey wolf's step grows with a position's distance from the origin, so the cube is centred there.
            return -fitness(position + 0.5)

    algorithm.run(Task(Masks(fitness.size, -0.5, 0.5), max_evals=EVALUATIONS))
    # Outside the main thread, NiaPy stores an exception and returns.
    if algorithm.bad_run():
        raise algorithm.exception
    return fitness.choice()

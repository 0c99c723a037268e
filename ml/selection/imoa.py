"""The Indian millipede optimizer. Equation numbers are the ensemble paper's.

The paper gives each behaviour's move but not when it is made; `Colony.step` is our reading of its prose. The sixth
behaviour, defence (Eq. 10), is the penalty inside `Fitness`.
"""

from collections import deque

import numpy as np

from ml.preparation.task import TrainingTask
from ml.runtime.progress import Progress
from ml.selection import SelectorResult
from ml.selection.fitness import ITERATIONS, POPULATION, Fitness

ALPHA, BETA, GAMMA, DELTA, EPSILON = 0.3, 0.3, 0.3, 0.3, 0.1
MATING_CHANCE = 0.5
# The paper's millipedes seek shade above 26 degrees. Here the fittest is at 20 degrees and the least fit at 32.
COOLEST, HOTTEST, TOO_HOT = 20, 32, 26
MAX_STALLS = 15
REMEMBERED = 10 * POPULATION


def choose(task: TrainingTask, keep: int, progress: Progress) -> SelectorResult:
    fitness = Fitness(task, keep, progress)
    colony = Colony(fitness, np.random.default_rng(task.seed))
    for iteration in range(1, ITERATIONS):
        colony.step(iteration)
    return fitness.choice()


class Colony:
    def __init__(self, fitness: Fitness, random: np.random.Generator) -> None:
        self.fitness, self.random = fitness, random
        self._trail: deque[tuple[np.ndarray, float]] = deque(maxlen=REMEMBERED)
        self.positions = random.random((POPULATION, fitness.size))  # Eqs. 1 and 2
        self.scores = self._evaluate(self.positions)
        self.stalls = np.zeros(POPULATION, dtype=int)

    def step(self, iteration: int) -> None:
        """Every millipede tries one move, made of all the behaviours that apply to it, and keeps it unless worse."""
        noise = self.random.uniform(-1, 1, self.positions.shape)
        moved = self.mate(self.positions)
        moved = self.follow_season(moved, noise, iteration)
        moved = self.avoid_obstacle(moved, noise)
        moved = self.seek_shade(moved)
        moved = self.seek_food(moved)
        moved = self.follow_group(moved)
        hunted = self.stalls >= MAX_STALLS
        moved = self.flee_predator(moved, hunted).clip(0, 1)

        scores = self._evaluate(moved)
        self.stalls = np.where((scores > self.scores) | hunted, 0, self.stalls + 1)
        taken = (scores >= self.scores) | hunted
        self.positions[taken], self.scores[taken] = moved[taken], scores[taken]

    def follow_season(self, positions: np.ndarray, noise: np.ndarray, iteration: int) -> np.ndarray:
        """Eqs. 4 and 5: a random step whose length rises and falls with the season."""
        return positions + ALPHA * np.sin(2 * np.pi * iteration / ITERATIONS) * noise

    def avoid_obstacle(self, positions: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Eq. 6: a millipede whose last move gained nothing steps the other way."""
        return positions - BETA * noise * (self.stalls > 0)[:, None]

    def seek_shade(self, positions: np.ndarray) -> np.ndarray:
        """Eq. 7: those above the temperature threshold move toward the best position so far."""
        temperatures = np.linspace(HOTTEST, COOLEST, POPULATION)[np.argsort(np.argsort(self.scores))]
        return positions + GAMMA * (self.fitness.best_position - positions) * (temperatures > TOO_HOT)[:, None]

    def seek_food(self, positions: np.ndarray) -> np.ndarray:
        """Eq. 8: a step up the gradient.

        A mask's fitness is flat almost everywhere, so the gradient is the slope of a plane through the latest
        evaluations. That spends none of the budget.
        """
        masks, scores = (np.array(column, dtype=float) for column in zip(*self._trail, strict=True))
        masks -= masks.mean(axis=0)
        slope = np.linalg.solve(masks.T @ masks + np.eye(masks.shape[1]), masks.T @ (scores - scores.mean()))
        return positions + DELTA * slope / max(np.abs(slope).max(), 1e-12)

    def follow_group(self, positions: np.ndarray) -> np.ndarray:
        """Eq. 9: a pull toward the colony's centre."""
        return positions + EPSILON * (self.positions.mean(axis=0) - positions)

    def mate(self, positions: np.ndarray) -> np.ndarray:
        """Eq. 11: some are replaced by a blend of themselves and a random partner, with eta drawn for each feature."""
        eta = self.random.random(positions.shape)
        offspring = eta * positions + (1 - eta) * self.random.permutation(positions)
        return np.where(self.random.random((POPULATION, 1)) < MATING_CHANCE, offspring, positions)

    def flee_predator(self, positions: np.ndarray, hunted: np.ndarray) -> np.ndarray:
        """Eq. 12: one that has stalled for long starts again at random."""
        return np.where(hunted[:, None], self.random.random(positions.shape), positions)

    def _evaluate(self, positions: np.ndarray) -> np.ndarray:
        scores = [self.fitness(position) for position in positions]
        self._trail.extend(zip(positions > 0.5, scores, strict=True))
        return np.array(scores)

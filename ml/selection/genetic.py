"""A genetic algorithm, from PyGAD. NiaPy's own discards what its selection and crossover return, so it only drifts."""

import pygad

from ml.preparation.task import TrainingTask
from ml.runtime.progress import Progress
from ml.selection import SelectorResult
from ml.selection.fitness import EVALUATIONS, POPULATION, Fitness


def choose(task: TrainingTask, keep: int, progress: Progress) -> SelectorResult:
    fitness = Fitness(task, keep, progress)
    pygad.GA(
        num_generations=EVALUATIONS,
        on_generation=lambda _: "stop" if fitness.spent else None,
        fitness_func=lambda _, genes, __: fitness(genes),
        sol_per_pop=POPULATION,
        num_parents_mating=POPULATION // 2,
        num_genes=fitness.size,
        init_range_low=0,
        init_range_high=1,
        parent_selection_type="tournament",
        crossover_type="uniform",
        mutation_probability=min(2 / fitness.size, 0.5),
        mutation_by_replacement=True,
        random_mutation_min_val=0,
        random_mutation_max_val=1,
        random_seed=task.seed,
        suppress_warnings=True,
    ).run()
    return fitness.choice()

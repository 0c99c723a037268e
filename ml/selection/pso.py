"""Particle swarm optimization, from NiaPy, with Clerc and Kennedy's constriction settings."""

from niapy.algorithms.basic import ParticleSwarmAlgorithm

from ml.preparation.task import Task
from ml.progress import Progress
from ml.selection import Choice
from ml.selection.fitness import POPULATION, Fitness
from ml.selection.swarms import search


def choose(task: Task, keep: int, progress: Progress) -> Choice:
    swarm = ParticleSwarmAlgorithm(POPULATION, c1=1.496, c2=1.496, w=0.73, seed=task.seed)
    return search(swarm, Fitness(task, keep, progress))

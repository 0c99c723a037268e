"""Proposing and learning from a stream of a site's flows, as the commands and the jobs both do."""

import numpy as np
import pyarrow as pa

from ml.adaptation import learning, proposing
from ml.adaptation.derived import Adapted
from ml.adaptation.labels import relabelled
from ml.adaptation.lessons import MOST_FLOWS
from ml.adaptation.options import LearnOptions, ProposeOptions
from ml.adaptation.sampling import ROW, SiteFlows, sample_of
from ml.model import Model
from ml.progress import Progress


def propose(model: Model, site: SiteFlows, options: ProposeOptions, progress: Progress) -> tuple[pa.Table, np.ndarray]:
    """A sample of the flows, and the positions in it of those to label next."""
    flows = _sample(model, site, options.seed, progress, until=0.6)
    progress.stage("Choosing flows", 1.0)
    return flows, proposing.propose(model, flows, np.isin(flows[ROW], list(site.labels or ())), options)


def learn(model: Model, site: SiteFlows, options: LearnOptions, progress: Progress) -> Adapted:
    flows = _sample(model, site, options.seed, progress, until=0.2)
    return learning.learn(model, flows, site.name, options, progress.span(1.0))


def _sample(model: Model, site: SiteFlows, seed: int, progress: Progress, until: float) -> pa.Table:
    progress.stage("Reading flows", until)
    batches = map(model.scorer(site.whole).in_context, progress.through(site.stream))
    return sample_of(batches if site.labels is None else relabelled(batches, site.labels), MOST_FLOWS, seed)

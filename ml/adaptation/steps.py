"""Proposing and learning from a stream of a site's flows, as the commands and the jobs both do."""

import numpy as np
import pyarrow as pa

from ml.adaptation import active_learning, label_training
from ml.adaptation.adapted_model import AdaptedModel
from ml.adaptation.labels import relabelled
from ml.adaptation.options import LearnOptions, ProposeOptions
from ml.adaptation.sampling import ROW, SiteFlows, sample_of
from ml.adaptation.site_examples import MAX_FLOWS
from ml.models.model import TrainedModel
from ml.runtime.progress import Progress


def propose(
    model: TrainedModel, site: SiteFlows, options: ProposeOptions, progress: Progress
) -> tuple[pa.Table, np.ndarray]:
    """A sample of the flows, and the positions in it of those to label next."""
    flows = _sample(model, site, options.seed, progress, until=0.6)
    progress.stage("Choosing flows", 1.0)
    return flows, active_learning.propose(model, flows, np.isin(flows[ROW], list(site.labels or ())), options)


def learn(model: TrainedModel, site: SiteFlows, options: LearnOptions, progress: Progress) -> AdaptedModel:
    flows = _sample(model, site, options.seed, progress, until=0.2)
    return label_training.learn(model, flows, site.name, options, progress.span(1.0))


def _sample(model: TrainedModel, site: SiteFlows, seed: int, progress: Progress, until: float) -> pa.Table:
    progress.stage("Reading flows", until)
    batches = map(model.scorer(site.whole).in_context, progress.track(site.stream))
    return sample_of(batches if site.labels is None else relabelled(batches, site.labels), MAX_FLOWS, seed)

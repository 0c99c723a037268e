"""What jobs are forked from: a process that has done the imports, and has opened no file or database."""

import gc
from importlib import import_module

from sqlalchemy.orm import configure_mappers

from app.processes import reduce_garbage_collection
from ml.detectors import DETECTORS, detector_class
from ml.runtime.kernels import load_kernels

_BEFORE_THE_FIRST_INCIDENT = (
    "worker.jobs.read",
    "worker.jobs.score",
    "ml.flows.readers.captures",
    "ml.flows.readers.stream",
    "ml.flows.readers.formats.parquet",
    "ml.flows.readers.formats.plain_rows",
    "ml.flows.readers.log_events.stream",
    "ml.flows.capture.file_stream",
    "ml.models.archive",
)
_TO_PUBLISH = ("worker.slots", "celery.app.amqp", "kombu.transport.redis", "sqlalchemy.dialects.mysql")
"""What publishing a follow-up job would import. Kombu's tables name MySQL options."""

reduce_garbage_collection()
for module in (*_BEFORE_THE_FIRST_INCIDENT, *_TO_PUBLISH):
    import_module(module)
for name in DETECTORS:
    detector_class(name)
configure_mappers()
load_kernels()
# A collection would write to every object, and so copy into each job the memory that they all share.
gc.freeze()

"""The SQL tables. A change here needs a migration in `migrations/versions`."""

from app.store.database import Table
from app.store.tables import destinations
from app.store.tables.accounts import ROLES, User
from app.store.tables.cases import Case, CaseHost, CaseMember
from app.store.tables.datasets import Dataset, SavedMapping
from app.store.tables.events import EventFile
from app.store.tables.incidents import (
    ActivityBin,
    Change,
    HistoryEntry,
    Host,
    Incident,
    IncidentDomain,
    IncidentHost,
    IncidentTerms,
    SavedView,
    Suppression,
)
from app.store.tables.jobs import Job
from app.store.tables.models import StoredModel
from app.store.tables.runs import IncidentSummary, Run, Segment, StoredExplanation
from app.store.tables.sensors import Sensor
from app.store.tables.site import AuditEntry, Preference
from app.store.tables.threat_lists import ThreatList

__all__ = [
    "ROLES",
    "ActivityBin",
    "AuditEntry",
    "Case",
    "CaseHost",
    "CaseMember",
    "Change",
    "Dataset",
    "EventFile",
    "HistoryEntry",
    "Host",
    "Incident",
    "IncidentDomain",
    "IncidentHost",
    "IncidentSummary",
    "IncidentTerms",
    "Job",
    "Preference",
    "Run",
    "SavedMapping",
    "SavedView",
    "Segment",
    "Sensor",
    "StoredExplanation",
    "StoredModel",
    "Suppression",
    "Table",
    "ThreatList",
    "User",
    "destinations",
]

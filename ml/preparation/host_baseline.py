"""A baseline of a site's usual destinations, services, software and hours, which gives features for any flow."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field, IPvAnyNetwork

from ml.detection.domain_names import public_domain
from ml.detection.event_tracking import DAY
from ml.detection.reputation import at_vendor, is_popular
from ml.flows.addresses import HASHED, HOME, MULTICAST, AddressCodec, network_of
from ml.flows.dialects.habit_features import NEEDED, require_habit_inputs
from ml.flows.hash_keys import key_of
from ml.flows.records import numbers
from ml.flows.table import TCP, UDP
from ml.pipeline.home import Network

HOUR = 3600.0
MAX_SESSION, SESSIONS = 2 * HOUR, 12
MIN_DAYS_FOR_HOURS = 3
OBSERVATION = np.dtype(
    [
        *((name, "u8") for name in ("host", "server", "network", "port", "domain", "service", "software")),
        *((name, "f8") for name in ("time", "volume", "upload_share")),
        *((name, "?") for name in ("inbound", "inside", "to_many", "popular_name", "at_vendor", "unknown_protocol")),
    ]
)
"""`domain`, `service` and `software` are hashes of what events said, or 0 where they said nothing."""
_FROM_EVENTS = ("domain", "service", "software")
_ENTRY = np.dtype([("key", "u8"), ("flows", "i8"), ("volume", "f8"), ("first", "f8"), ("last", "f8")])
_FINGERPRINT = re.compile(r"[0-9a-f]{32}|\w{10}_[0-9a-f]{12}_[0-9a-f]{12}")


class BaselineScope(BaseModel, allow_inf_nan=False):
    """What a baseline was learnt from."""

    home: list[IPvAnyNetwork]
    session: float = Field(ge=0)
    """Flows within this many seconds are one session, and do not make each other familiar."""
    days: float
    from_events: list[str]
    """What its source's events showed. The rest is ignored when scoring, since all of it would be new."""


@dataclass
class HostBaseline:
    table: np.ndarray
    """Habits by sorted key, each with its count of flows, their summed log payload, and their first and last time."""
    scope: BaselineScope

    @classmethod
    def of(cls, seen: np.ndarray, home: Sequence[Network]) -> Self:
        first, last = np.nanquantile(seen["time"], [0.005, 0.995]) if np.isfinite(seen["time"]).any() else (0, 0)
        scope = BaselineScope(
            home=list(home),
            session=min((last - first) / SESSIONS, MAX_SESSION),
            days=(last - first) / DAY,
            from_events=[name for name in _FROM_EVENTS if seen[name].any()],
        )
        habits = _habit_keys(seen)
        keys, places = np.unique(np.concatenate(list(habits.values())), return_inverse=True)
        table = np.empty(len(keys), _ENTRY)
        table["key"], table["flows"], table["first"], table["last"] = keys, np.bincount(places), np.inf, -np.inf
        table["volume"] = np.bincount(places, np.tile(seen["volume"], len(habits)))
        # A flow without a time counts as far from every other.
        for end, extreme, untimed in (("first", np.minimum, -np.inf), ("last", np.maximum, np.inf)):
            times = table[end].copy()
            extreme.at(times, places, np.tile(np.nan_to_num(seen["time"], nan=untimed), len(habits)))
            table[end] = times
        return cls(table, scope)

    def added_to(self, batch: pa.Table) -> pa.Table:
        return with_features(batch, self.features(host_observations(batch, self.scope.home)))

    def features(self, seen: np.ndarray) -> dict[str, np.ndarray]:
        """A learnt flow has the features that it would have had if its own session had not been learnt."""
        seen = seen.copy()
        for name in set(_FROM_EVENTS) - set(self.scope.from_events):
            seen[name] = 0
        keys, time, session = _habit_keys(seen), seen["time"], self.scope.session

        def is_new(key: np.ndarray, within: float = session) -> np.ndarray:
            entry = entries_of(self.table, key)
            return (entry["flows"] == 0) | (entry["first"] >= time - within) & (entry["last"] <= time + within)

        new = {name: is_new(key) for name, key in keys.items() if name != "hour"}
        named, has_service, has_software = (seen[name] != 0 for name in _FROM_EVENTS)
        recognised = has_service & (seen["service"] != _hash("unknown"))
        outward = ~(seen["inside"] | seen["to_many"])

        def novelties(whose: str) -> dict[str, np.ndarray]:
            return {
                "destination": np.where(named, new[f"{whose} domain"], new[f"{whose} network"] & outward),
                "service": new[f"{whose} port"] | recognised & new[f"{whose} service"],
                "software": has_software & new[f"{whose} software"],
            }

        for_site, for_host = novelties("site"), novelties("host")
        # A client without habits, such as one with a new address, is compared with the whole site.
        features = {f"new_{name}_for_host": np.where(new["host"], for_site[name], for_host[name]) for name in for_site}
        features |= {f"new_{name}_for_site": flags for name, flags in for_site.items()}
        popular = np.where(named, seen["popular_name"], seen["at_vendor"])
        features["new_unpopular_destination"] = for_site["destination"] & ~popular
        new_peer = np.where(new["host"], new["site server"], new["host server"])
        features["new_inside_peer"] = new_peer & seen["inside"] & ~(seen["to_many"] | seen["inbound"])
        if self.scope.days >= MIN_DAYS_FOR_HOURS:
            near = [is_new(_hour_keys(seen, shift), DAY / 2) for shift in (-1, 0, 1)]
            features["new_hour_for_host"] = np.all(near, axis=0) & ~new["host"] & np.isfinite(time)
        if "service" in self.scope.from_events:
            features["unknown_protocol"] = seen["unknown_protocol"]
        if "domain" in self.scope.from_events:
            # Only a flow that has events of its own shows that its source would have given a name.
            features["no_name"] = has_service & outward & ~named
        port = entries_of(self.table, keys["host port"])
        usual = port["volume"] / np.where(new["host port"], np.nan, port["flows"])
        sizes = {"host_volume": np.exp(seen["volume"] - usual), "upload_share": seen["upload_share"]}
        return features | {"inbound": seen["inbound"]} | sizes


def host_observations(batch: pa.Table, home: Sequence[Network]) -> np.ndarray:
    """An `OBSERVATION` of each flow."""
    require_habit_inputs(batch.column_names)
    seen, addresses = np.zeros(batch.num_rows, OBSERVATION), AddressCodec(home)
    (seen["host"], clients), (seen["server"], servers) = (addresses.encode(batch[side]) for side in NEEDED[:2])
    seen["inbound"], seen["inside"] = clients & HOME == 0, servers & HOME != 0
    is_broadcast = seen["inside"] & (seen["server"] < HASHED) & (seen["server"] & 255 == 255)
    seen["to_many"], seen["at_vendor"] = (servers & MULTICAST != 0) | is_broadcast, at_vendor(seen["server"])
    seen["network"] = network_of(seen["server"], 24)
    protocol = numbers(batch, "protocol", 0, "i8")
    port = numbers(batch, "dst_port", 0, "i8") * np.isin(protocol, (TCP, UDP))
    # The ports that the internet probes say nothing of those that the site's hosts call.
    seen["port"] = key_of(protocol, port, seen["inbound"], seen["inside"])
    seen["domain"] = _by_text(batch, "name", lambda name: _hash(public_domain(name)))
    seen["popular_name"] = _by_text(batch, "name", is_popular)
    seen["service"] = _by_text(batch, "service", _hash)
    seen["unknown_protocol"] = (seen["service"] == _hash("unknown")) & (protocol == TCP)
    seen["software"] = _by_text(batch, "client_software", lambda text: _hash(_without_version(text)))
    seen["time"], seen["volume"] = numbers(batch, "time", np.nan, "f8") / 1e6, log_payload(batch)
    sent, received = (numbers(batch, name, 0, "f8").clip(0) for name in ("src_bytes", "dst_bytes"))
    seen["upload_share"] = sent / np.where(sent + received > 0, sent + received, np.nan)
    return seen


def log_payload(batch: pa.Table) -> np.ndarray:
    return np.log1p(np.maximum(numbers(batch, "src_bytes", 0, "f8") + numbers(batch, "dst_bytes", 0, "f8"), 0))


def entries_of(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The entries with these keys, and zeros for keys that the table lacks."""
    found = table.take(np.searchsorted(table["key"], keys) % len(table))
    found[found["key"] != keys] = 0
    return found


def with_features(batch: pa.Table, features: Mapping[str, np.ndarray]) -> pa.Table:
    for name, values in features.items():
        batch = batch.append_column(name, pa.array(values.astype(np.float64), from_pandas=True))
    return batch


def _habit_keys(seen: np.ndarray) -> dict[str, np.ndarray]:
    """What each flow shows of the habits of its site, and of its client."""
    shown = {name: seen[name] for name in ("server", "network", "port", "domain", "software")}
    shown["service"] = key_of(seen["port"], seen["service"])
    keys = {"host": key_of(seen["host"]), "hour": _hour_keys(seen, 0)}
    for name, values in shown.items():
        keys[f"site {name}"] = key_of(np.full(len(seen), _hash(name), np.uint64), values)
        keys[f"host {name}"] = key_of(keys[f"site {name}"], seen["host"])
    return keys


def _hour_keys(seen: np.ndarray, shift: int) -> np.ndarray:
    return key_of(seen["host"], (np.nan_to_num(seen["time"]) // HOUR + shift) % 24)


def _by_text(batch: pa.Table, column: str, function: Callable[[str], int]) -> np.ndarray:
    """A function of each value of a text column, called once for each distinct one. It is 0 where there is none."""
    if column not in batch.column_names:
        return np.zeros(batch.num_rows, np.uint64)
    encoded = batch[column].cast(pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
    results = [function(text) if text else 0 for text in encoded.dictionary.to_pylist()]
    return np.array(results, np.uint64)[encoded.indices.to_numpy()]


def _hash(text: str | None) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) if text else 0


def _without_version(software: str) -> str:
    """An update is not new software."""
    return software if _FINGERPRINT.fullmatch(software) else re.sub(r"[0-9][0-9._]*", "0", software)

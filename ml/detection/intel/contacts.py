"""Finds every contact with an entry in some traffic, and who is behind those that a resolver or proxy made."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ml.detection.contract import pair_keys
from ml.detection.event_tracking import DAY, ExpiringMap
from ml.detection.intel.index import EntryIndex, Matches, text_keys, together
from ml.detection.traffic_batch import Events, Traffic
from ml.flows.hash_keys import key_of
from ml.flows.records import FlowFlag, has

LOOKUP, ANSWER, ATTEMPT, EXCHANGE, REQUEST, HANDSHAKE, URL_HOST = range(7)
CONTACT = np.dtype(
    [
        *(("start", "f8"), ("end", "f8"), ("host", "u8"), ("server", "u8"), ("inside", "?"), ("flow_key", "u8")),
        *(("entry", "i8"), ("sign", "u1"), ("name", "O"), ("far_end", "O")),
    ]
)
"""`inside` says that the server is in a home network. `far_end` is an address beyond a resolver or proxy, or None."""
_PROXIED = np.dtype([("time", "f8"), ("proxy", "u8"), ("name", "u8"), ("client", "u8"), ("flow_key", "u8")])
_FINGERPRINTS = ("ja3", "ja4", "certificate_sha1", "certificate_sha256")
_MOST_PROXIED = 20_000
_RELAY_SECONDS = 30.0


def flow_contacts(traffic: Traffic, matches: Matches) -> np.ndarray:
    rows, entries = matches
    flows, contacts = traffic.flows.take(rows), np.zeros(len(rows), CONTACT)
    for name, field in (("start", "start"), ("end", "end"), ("host", "src"), ("server", "dst")):
        contacts[name] = flows[field]
    contacts["entry"], contacts["inside"], contacts["far_end"] = entries, has(flows, FlowFlag.TO_HOME), None
    contacts["flow_key"] = pair_keys(flows["src"], flows["dst"])
    contacts["sign"] = np.where(has(flows, FlowFlag.TALKED) & ~has(flows, FlowFlag.FAILED), EXCHANGE, ATTEMPT)
    contacts["name"] = traffic.names.name[rows] if len(traffic.names.name) else None
    return contacts


def outbound(traffic: Traffic, index: EntryIndex) -> np.ndarray:
    """Where neither end is known to be at home, the client is taken for the inside host."""
    rows, entries = index.addresses(traffic.flows["dst"], traffic.addresses)
    flows = traffic.flows.take(rows)
    chosen = (has(flows, FlowFlag.FROM_HOME) | ~has(flows, FlowFlag.TO_HOME)) & ~has(flows, FlowFlag.REPLY)
    # Lists of unroutable networks cover the home networks themselves.
    chosen &= ~(index.is_doubtful[entries] & has(flows, FlowFlag.TO_HOME | FlowFlag.TO_MANY))
    return flow_contacts(traffic, (rows[chosen], entries[chosen]))


def inbound(traffic: Traffic, index: EntryIndex) -> np.ndarray:
    """Listed outsiders whom an inside host served. Probes that got nothing are left out."""
    unwanted = FlowFlag.FROM_HOME | FlowFlag.FAILED | FlowFlag.UNSERVED | FlowFlag.REPLY | FlowFlag.PING
    wanted = FlowFlag.TO_HOME | FlowFlag.TALKED
    served = np.flatnonzero(traffic.flows["flags"] & (wanted | unwanted) == wanted)
    rows, entries = index.addresses(traffic.flows["src"][served], traffic.addresses)
    chosen = ~index.is_doubtful[entries]
    return flow_contacts(traffic, (served[rows[chosen]], entries[chosen]))


def event_contacts(events: Events, index: EntryIndex) -> np.ndarray:
    if not len(events):
        return np.zeros(0, CONTACT)
    names, kinds, found = events["name"], events["kind"], []

    def add(matches: Matches, signs: dict[str, int], far_ends: pa.Array | None = None) -> None:
        rows, entries = matches
        if len(rows):
            places = pc.index_in(kinds.take(rows), pa.array(list(signs))).fill_null(-1).to_numpy()
            contacts = np.zeros(len(rows), CONTACT)
            contacts["start"] = contacts["end"] = events.seconds[rows]
            contacts["host"], contacts["server"] = events.src[rows], events.dst[rows]
            contacts["inside"], contacts["flow_key"] = events.to_home[rows], events.connection[rows]
            contacts["entry"], contacts["sign"] = entries, np.array(list(signs.values()))[places]
            contacts["name"] = names.take(rows).to_numpy()
            contacts["far_end"] = None if far_ends is None else np.asarray(far_ends)
            from_inside = (events.from_home[rows] | ~contacts["inside"]) & (contacts["host"] != 0)
            found.append(contacts[(places >= 0) & from_inside & (contacts["server"] != 0)])

    add(index.domains.texts(names, subdomains=True), {"dns": LOOKUP, "http": REQUEST, "tls": HANDSHAKE})
    add(together(*(index.fingerprints.texts(events[column]) for column in _FINGERPRINTS)), {"tls": HANDSHAKE})
    add(index.url_hosts.texts(names), {"tls": URL_HOST})
    add(index.urls(names, events["resource"]), {"http": REQUEST})
    rows, entries = index.written_addresses(names)
    # A direct request may name any host, and its flow shows where it really went.
    proxied = pc.equal(events["detail"].take(rows), "proxied").fill_null(False).to_numpy()
    add((rows[proxied], entries[proxied]), {"http": REQUEST}, names.take(rows[proxied]))

    answers = events["answers"].combine_chunks()
    texts, owners = pc.list_flatten(answers), pc.list_parent_indices(answers).to_numpy()
    rows, entries = index.domains.texts(texts, subdomains=True)
    add((owners[rows], entries), {"dns": ANSWER})
    rows, entries = index.written_addresses(texts)
    rows, entries = rows[~index.is_doubtful[entries]], entries[~index.is_doubtful[entries]]
    add((owners[rows], entries), {"dns": ANSWER}, texts.take(rows))
    return np.concatenate([np.zeros(0, CONTACT), *found])


class Relays:
    """Remembers what inside resolvers and proxies were asked for, so that their clients are blamed and they are not."""

    def __init__(self) -> None:
        self._requests = np.zeros(0, _PROXIED)
        self._asked = ExpiringMap(DAY)

    def note_requests(self, events: Events) -> None:
        if not len(events) or not len(rows := pc.indices_nonzero(pc.equal(events["detail"], "proxied")).to_numpy()):
            return
        requests = np.zeros(len(rows), _PROXIED)
        requests["time"], requests["name"] = events.seconds[rows], text_keys(events["name"].take(rows))
        requests["proxy"], requests["client"] = events.dst[rows], events.src[rows]
        requests["flow_key"] = events.connection[rows]
        self._requests = np.append(self._requests[-_MOST_PROXIED:], requests[events.from_home[rows]])

    def by_clients(self, contacts: np.ndarray, traffic: Traffic, index: EntryIndex) -> np.ndarray:
        """The contacts, with a relay's own given to its client, or dropped where the client's is there already."""
        self._asked.expire(traffic.now)
        # A client's fingerprint is that of the machine that sent it.
        own = index.is_client[contacts["entry"]]
        kept, contacts = contacts[own], contacts[~own]
        contacts = np.append(contacts, self._through_proxies(contacts, traffic))
        is_dns, to_proxy = contacts["sign"] <= ANSWER, np.isin(contacts["server"], self._requests["proxy"])
        relayed = np.zeros(len(contacts), bool)
        for is_resolver, asked, repeats in ((True, is_dns, is_dns), (False, to_proxy & ~is_dns, np.True_)):
            asking = contacts[asked & contacts["inside"] & (contacts["host"] != contacts["server"])]
            for server, entry in set(asking[["server", "entry"]].tolist()):
                self._asked.put((server, index.value(entry), is_resolver), traffic.now)
            for rows in groups(contacts["host"], contacts["entry"]):
                host, entry = contacts[["host", "entry"]][rows[0]].tolist()
                if self._asked.get((host, index.value(entry), is_resolver), traffic.now):
                    relayed[rows] |= np.broadcast_to(repeats, len(contacts))[rows]
        return np.append(kept, contacts[~relayed])

    def _through_proxies(self, contacts: np.ndarray, traffic: Traffic) -> np.ndarray:
        """A contact for each request that led a proxy to an entry which the request itself does not show."""
        contacts, found = contacts[np.isin(contacts["host"], self._requests["proxy"])], [contacts[:0]]
        names = text_keys(pa.array(contacts["name"], pa.string()))
        for rows in groups(contacts["host"], contacts["entry"], names):
            first, requests = contacts[rows[0]], self._requests
            requests = requests[(requests["name"] == names[rows[0]]) & (requests["proxy"] == first["host"])]
            times = contacts["start"][rows]
            requests = requests[
                (requests["time"] >= times.min() - _RELAY_SECONDS) & (requests["time"] <= times.max() + _RELAY_SECONDS)
            ]
            theirs = np.repeat(contacts[rows[:1]], len(requests))
            theirs["start"] = theirs["end"] = requests["time"]
            theirs["host"], theirs["flow_key"] = requests["client"], requests["flow_key"]
            theirs["server"], theirs["inside"], theirs["sign"] = first["host"], True, REQUEST
            if first["sign"] > ANSWER:
                theirs["far_end"] = traffic.addresses.text(first["server"])
            found.append(theirs)
        return np.concatenate(found)


def groups(*columns: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct combination of some integer columns, in order of first appearance."""
    keys = key_of(*columns)
    order = np.argsort(keys, kind="stable")
    return sorted(filter(len, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)), key=lambda rows: rows[0])

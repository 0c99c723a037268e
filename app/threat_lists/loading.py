"""Replaces a list's entries with those of its upload or URL."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.store import files
from app.store.database import db, now, take_lock
from app.store.encryption import decrypted
from app.store.tables import ThreatList
from app.threat_lists.actions import LOCK
from app.threat_lists.download import download
from ml.detection.intel.reading import ListContents, read_list
from ml.errors import InputError


def load(threat_list: ThreatList, scratch: Path) -> list[str]:
    """Return what there is to say of the list. After a failure it keeps its entries, and has an `error`."""
    list_id, revision, name, upload = threat_list.id, threat_list.revision, threat_list.name, threat_list.upload
    url, authorization = map(decrypted, (threat_list.encrypted_url, threat_list.encrypted_authorization))
    db.session.commit()
    contents, problem = None, None
    try:
        if url is None or authorization is None:
            raise InputError("Its URL was encrypted with a key that is not here; enter it again.")
        if url:
            download(url, authorization, scratch / "download")
        elif not upload:
            return []
        contents = read_list(files.path_of(upload) if upload else scratch / "download", name)
    except InputError as error:
        problem = str(error)
    except FileNotFoundError:
        problem = "The uploaded file is no longer kept; upload it again."

    take_lock(LOCK)
    current = db.session.get(ThreatList, list_id, populate_existing=True)
    if current is None or (current.revision, current.upload) != (revision, upload):
        db.session.rollback()
        return ["The list was replaced meanwhile."]
    replaced = _store(current, contents, scratch / "entries.parquet") if contents else None
    if problem and current.entries and not current.has_expired:
        problem += " The earlier entries stay in use."
    current.error, current.upload = problem, None
    db.session.commit()
    files.remove(upload, replaced)
    if not contents:
        raise InputError(problem)
    return contents.sentences()


def _store(threat_list: ThreatList, contents: ListContents, path: Path) -> str | None:
    """An entry that is in use keeps the time at which it was added. Returns the file that is replaced."""
    entries, moment, replaced = contents.entries, now(), threat_list.file
    added = pa.chunked_array([pa.nulls(len(entries), entries["expires"].type)])
    if replaced and not threat_list.has_expired and files.listed(replaced):
        earlier = pq.ParquetFile(files.path_of(replaced)).read(["value", "added", "expires"])
        earlier = earlier.filter(pc.greater(earlier["expires"], moment).fill_null(True))
        added = earlier["added"].take(pc.index_in(entries["value"], earlier["value"].combine_chunks()))
    pq.write_table(entries.append_column("added", added.fill_null(moment)), path, compression="zstd")
    threat_list.file, threat_list.loaded = files.keep(path, "threat-lists"), moment
    threat_list.entries, threat_list.skipped = len(entries), dict(contents.skipped)
    threat_list.doubtful = len(entries) - entries["caution"].null_count
    return replaced

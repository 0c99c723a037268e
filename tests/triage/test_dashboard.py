from datetime import UTC, datetime

from app.dashboard.summary import Scope, summarise
from tests.behaviours.traffic import hosts
from tests.triage.stock import DAY, act, attack, stock, stored

A, B, C, D = hosts("203.0.113", [1, 2, 3, 4])


def test_the_summary_counts_the_queue_the_verdicts_and_the_shift_within_one_range(app, ada):
    stock(app, *(attack("Guess", 9, each) for each in (A, B, C)), attack("Bot", 5, D, "192.0.2.1", at=100 * DAY))
    act(ada, "verdict:false positive", stored(app)[A], note="Backups")
    act(ada, "escalate:ada", stored(app)[B])
    with app.app_context():
        whole = summarise(Scope().search(), utc_offset=7200)
        late = summarise(Scope(since="2025-07-01T00:00").search())
    assert (whole.states, whole.flows, whole.unowned) == ({"closed": 1, "escalated": 1, "open": 2}, 23, 2)
    assert whole.ages == {"high": {"under 1 h": 1}, "medium": {"under 1 h": 2}, "low": {}}
    assert [(each.name, each.queued, each.false_positives) for each in whole.families] == [
        ("Guess", 2, 1),
        ("Bot", 1, 0),
    ]
    assert whole.targets == {"10.0.0.9": 2, "192.0.2.1": 1}
    ((start, incidents),) = whole.trend["medium"].items()
    assert (datetime.fromtimestamp(start, UTC).hour, incidents) == (22, 3)
    assert whole.handover.raised == {"high": 1, "medium": 3, "low": 0}
    assert (whole.handover.work, len(whole.handover.notes)) == (
        {"ada": {"false positive": 1, "escalated to ada": 1}},
        1,
    )
    assert (late.states, late.sources) == ({"open": 1}, {D: 1})

"""Each table by the name on its marker, with its page and the function that measures it."""

from collections.abc import Callable

from benchmarks.results import (
    adaptation,
    explanations,
    host_context,
    papers,
    recipes,
    site_baseline,
    tainted_baseline,
    unseen_attacks,
    window_ceiling,
)
from benchmarks.results.markdown import Rows
from benchmarks.results.run import Run

TABLES: dict[str, tuple[str, Callable[[Run], Rows]]] = {
    "cicids2017": ("results.md", recipes.cicids2017),
    "unsw-nb15": ("results.md", recipes.unsw_nb15),
    "three-withheld": ("results.md", recipes.three_withheld),
    "each-withheld": ("results.md", unseen_attacks.published_rows),
    "each-withheld-corrected": ("results.md", unseen_attacks.corrected_rows),
    "window": ("results.md", recipes.window),
    "window-ceiling": ("results.md", window_ceiling.table),
    "host-context": ("results.md", host_context.table),
    "tainted-baseline": ("results.md", tainted_baseline.table),
    "unfamiliar": ("results.md", adaptation.unfamiliar),
    "adaptation": ("results.md", adaptation.table),
    "published-training": ("papers.md", recipes.published_training),
    "zero-day": ("papers.md", papers.zero_day),
    "cross-domain": ("papers.md", papers.cross_domain),
    "selection": ("papers.md", papers.selection),
    "balancing": ("papers.md", papers.balancing),
    "packet-loss": ("papers.md", papers.packet_loss),
    "baseline-false-incidents": ("site-baseline.md", site_baseline.false_incidents),
    "baseline-attacks": ("site-baseline.md", site_baseline.attacks),
    "baseline-gains": ("site-baseline.md", site_baseline.gains),
    "baseline-detectors": ("site-baseline.md", site_baseline.detectors),
    "explained-alerts": ("explanations.md", explanations.alerts_table),
    "stock-explainers": ("explanations.md", explanations.stock_table),
    "known-causes": ("explanations.md", explanations.generated_table),
}

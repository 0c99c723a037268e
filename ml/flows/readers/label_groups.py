"""One name and one group for each class of a dataset, however its files spell it."""

import pyarrow as pa
import pyarrow.compute as pc

from ml.errors import InputError
from ml.flows.labels import GROUPS, OTHER, UNLABELLED, class_key, group_of
from ml.flows.readers import limits
from ml.flows.readers.options import ReadOptions
from ml.flows.readers.skip_counter import printable
from ml.flows.receipt import Receipt
from ml.flows.table import BENIGN


class LabelGrouper:
    """Maps labels to groups, and counts them on the receipt."""

    def __init__(self, options: ReadOptions, receipt: Receipt) -> None:
        self._receipt = receipt
        self._names: dict[str, str] = {}
        mapping = options.mapping
        self._benign_is_stated = bool(mapping and mapping.benign)
        stated: dict[str, str] = {}
        if mapping:
            stated = dict.fromkeys(mapping.benign, BENIGN) | dict.fromkeys(mapping.unlabelled, UNLABELLED)
        stated |= options.groups
        self._stated = {class_key(label): group if group in GROUPS else None for label, group in stated.items()}

    def assign_groups(self, labels: pa.Array, coarse_labels: pa.Array | None) -> tuple[pa.Array, pa.Array]:
        """The `label` and `group` columns."""
        if coarse_labels is not None:
            labels = pc.coalesce(labels, coarse_labels)
        counts = pc.value_counts(labels.drop_null())
        # Of several spellings, the commonest names the class.
        counts = counts.take(pc.array_sort_indices(counts.field("counts"), "descending"))
        names = []
        for spelling, count in zip(*(column.to_pylist() for column in counts.flatten()), strict=True):
            name = self._names.setdefault(class_key(spelling), spelling)
            if name not in self._receipt.groups:
                coarse_label = (
                    None if coarse_labels is None else coarse_labels[pc.index(labels, spelling).as_py()].as_py()
                )
                self._add(name, coarse_label)
            self._receipt.classes[name] += count
            names.append(name)
        rows = pc.index_in(labels, counts.field("values"))
        groups = [self._receipt.groups[name] for name in names]
        return pa.array(names, pa.string()).take(rows), pa.array(groups, pa.string()).take(rows)

    def close(self) -> None:
        unknown = [
            name for name, group in self._receipt.groups.items() if not group and class_key(name) not in self._stated
        ]
        if unknown:
            listed = ", ".join(unknown[:3]) + (f" and {len(unknown) - 3} more" if len(unknown) > 3 else "")
            self._receipt.notes.append(
                f"Flows labelled {printable(listed)} count as unlabelled, neither benign nor attack; "
                "state their label groups (--groups) to use them."
            )

    def _add(self, name: str, coarse_label: str | None) -> None:
        if len(self._names) > limits.CLASSES:
            raise InputError(
                f"The label column has more than the limit of {limits.CLASSES:,} different values, such as "
                f"{printable(name)}: check that it holds classes."
            )
        self._receipt.groups[name] = self._group(name, coarse_label)

    def _group(self, name: str, coarse_label: str | None) -> str | None:
        if class_key(name) in self._stated:
            return self._stated[class_key(name)]
        if coarse_label in GROUPS:
            return coarse_label
        if coarse_label == UNLABELLED:
            return None
        group, coarse = group_of(name), group_of(coarse_label or "")
        if self._benign_is_stated:
            return OTHER if group in (None, BENIGN) else group
        if "attempted" in class_key(name):
            return None
        return BENIGN if coarse == BENIGN else group or coarse

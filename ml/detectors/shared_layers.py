"""Layers that several networks share. Keras is imported only when they are called."""

import itertools
import math
from collections.abc import Callable
from typing import Any


def one_per_feature(flow: Any, widths: list[int], dense: Callable[..., Any]) -> Any:
    """Inputs with each category's one-hot columns turned into one learned number."""
    from keras import ops

    pieces, at = [], 0
    for width, run in itertools.groupby(widths):
        count = len(list(run))
        for span in [count] if width == 1 else [width] * count:
            piece = flow[:, at : at + span]
            pieces.append(piece if width == 1 else dense(1)(piece))
            at += span
    return ops.concatenate(pieces, axis=1) if len(pieces) > 1 else pieces[0]


def softmax_weights(signal: Any, count: int, dense: Callable[..., Any]) -> Any:
    """Attention weights over `count` items, initially uniform."""
    from keras import ops

    return ops.softmax(dense(count, kernel_initializer="zeros")(signal))


def side_of(count: int) -> int:
    """The side of the smallest square that holds so many features."""
    return math.ceil(math.sqrt(count))


def as_square(signal: Any) -> Any:
    """Columns laid out row by row in the smallest square, shape (flows, side, side), with zeros after them."""
    from keras import layers, ops

    side = side_of(signal.shape[1])
    return layers.Reshape((side, side))(ops.pad(signal, [(0, 0), (0, side * side - signal.shape[1])]))

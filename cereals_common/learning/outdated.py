"""Training on outdated labels, without letting them contradict the classes that came later.

For such a label the loss lowers the later class's logit, so that predicting that class costs
little, while the label still tells the older classes apart (logit adjustment).
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import Answer, Patch, Splits

_ODDS = 1e-4
"""The odds of a later class are multiplied by this. At 0, nothing would keep it from spreading."""


def logit_offsets(
    patches: Sequence[Patch], answers: Sequence[Answer], classes: int
) -> NDArray[np.float32]:
    """(K,): what to add to each class's logit where a label may hide it.

    It is 0 for a class that has no label yet, which the model should therefore not predict.
    """
    later = {new for patch in patches for _, new in patch.splits}
    later.update(*(answer.maybe for answer in answers))
    offsets = np.zeros(classes, np.float32)
    for new in later:
        if any(a.class_id == new for a in answers) or any((p.labels == new).any() for p in patches):
            offsets[new] = math.log(_ODDS)
    return offsets


def split_matrix(splits: Iterable[Splits], classes: int) -> NDArray[np.bool_]:
    """(K, K): whether a label of the first class may hide the second, by any of these splits."""
    matrix = np.zeros((classes, classes), np.bool_)
    for pair in set().union(*splits):
        matrix[pair] = True
    return matrix


def hidden_by_answers(answers: Sequence[Answer], classes: int) -> NDArray[np.bool_]:
    """(n, K): the classes that each answer may hide."""
    hidden = np.zeros((len(answers), classes), np.bool_)
    for row, answer in enumerate(answers):
        if answer.maybe:
            hidden[row, [*answer.maybe]] = True
    return hidden

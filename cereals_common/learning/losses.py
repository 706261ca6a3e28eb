"""Losses on cells that are labelled in part, or not at all."""

from torch import Tensor


def segmentation_loss(
    logits: Tensor, shares: Tensor, jaccard: bool = True, noise: Tensor | None = None
) -> Tensor:
    """Cross-entropy per labelled pixel, plus soft Jaccard over the classes that are there.

    Both are (N, K). `shares` is the part of each cell that has each class, so a row sums to
    less than 1 where pixels have no label. `noise` (N,) is the chance that a row's label is a
    random one: allowing for that, a label that the model finds very unlikely hardly moves it.
    """
    # With classes first, every reduction runs along the long axis, which is far quicker.
    shares = shares.T.contiguous().float()
    log_p = logits.T.contiguous().float().log_softmax(0)
    areas = shares.sum(1)
    log_given = log_p
    if noise is not None:
        log_given = (log_p + (-noise).log1p()).logaddexp((noise / len(log_p)).log())
    loss = -(shares * log_given).sum() / areas.sum().clamp(min=1e-6)
    if not jaccard:
        return loss
    predicted = log_p.exp() * shares.sum(0)
    overlap = predicted.minimum(shares).sum(1)
    union = (predicted.sum(1) + areas - overlap).clamp(min=1e-6)
    present = areas > 0
    return loss + ((1 - overlap / union) * present).sum() / present.sum().clamp(min=1)

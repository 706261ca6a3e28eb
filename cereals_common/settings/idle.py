"""Warning of settings that do nothing beside the others."""

import logging
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cereals_common.settings import Settings

_TIMM, _DEEPLAB = ("frozen", "fine-tuned"), ("deeplabv3+", "mobilenetv2")
_ARCHITECTURES = {
    ("model.encoder", "model.head_width"): (*_TIMM, *_DEEPLAB),
    ("model.detail_encoder", "model.tile_size", "training.self_training"): _TIMM,
    ("model.pretrained",): (*_TIMM, *_DEEPLAB, "fcn8s"),
    ("model.width_multiplier",): ("fcn8s",),
    ("model.deeplab",): _DEEPLAB,
}
"""For settings, the architectures that read them."""
_OF_CROPS = ("batch_crops", "crop_size", "flip", "learning_rate")

_warn_once = cache(logging.getLogger(__name__).warning)


def warn_of_idle(settings: "Settings") -> None:
    """Log a warning for each setting that is not at its default, and yet does nothing."""
    defaults = type(settings)()
    for name, why in (*_idle_for_model(settings), *_idle_for_strategy(settings)):
        if attrgetter(name)(settings) != attrgetter(name)(defaults):
            _warn_once(f"{name} does nothing {why}")


def _idle_for_model(settings: "Settings") -> Iterator[tuple[str, str]]:
    """Each setting that the chosen architecture does not read, with the reason."""
    chosen = settings.model.architecture
    used = {chosen} | ({settings.inpainting.architecture} & {*_DEEPLAB})
    for names, readers in _ARCHITECTURES.items():
        why = f"for model.architecture {chosen}; it is for {', '.join(readers)}"
        yield from ((name, why) for name in names if used.isdisjoint(readers))
    if used == {"frozen"}:
        why = "in a frozen model's rounds; it is for fine-tuning, as by `cereals train` on a GPU"
        yield from ((f"training.{name}", why) for name in _OF_CROPS)


def _idle_for_strategy(settings: "Settings") -> Iterator[tuple[str, str]]:
    """Each changed setting that the chosen built-in strategy does not read, with the reason."""
    selection = settings.selection
    # `inpaint --publish` reads the grid too. Strategies take long to import, so only if need be.
    changed = selection.model_dump(exclude_defaults=True, exclude={"strategy", "grid"})
    if changed and ":" not in selection.strategy:
        from cereals_common.strategies import strategy_of

        strategy = strategy_of(selection)
        for name in changed.keys() - strategy.settings_read():
            with_fusion = f" with fusion {strategy.fusion}" if name == "alpha" else ""
            yield f"selection.{name}", f"for selection.strategy {selection.strategy}{with_fusion}"

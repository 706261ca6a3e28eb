"""Variants of a user's settings."""

from collections.abc import Mapping

from cereals_common.settings import Settings


def settings_with(settings: Settings, **sections: Mapping[str, object]) -> Settings:
    """The settings with some fields of some sections changed, and checked."""
    changed = {}
    for name, fields in sections.items():
        section = getattr(settings, name)
        changed[name] = section.model_validate(dict(section) | dict(fields))
    return settings.model_copy(update=changed)

"""The base of every group of settings."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator


class Section(BaseModel):
    """Frozen settings that refuse an unknown name; a field's docstring is its reference entry."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest(cls, given: Any) -> Any:
        if given is None:  # a YAML heading with all its lines commented out
            return {}
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                [nearest] = get_close_matches(str(name).lower(), cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"unknown setting {name!r}; the nearest valid name is {nearest!r}")
        return given

    @field_validator("*")
    @classmethod
    def _anchor_paths(cls, value: Any, info: ValidationInfo) -> Any:
        """A relative path starts at the project's folder, which is the context of validation."""
        if isinstance(value, Path) and isinstance(info.context, Path):
            return info.context / value.expanduser()
        return value

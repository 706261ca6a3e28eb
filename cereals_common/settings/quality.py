"""The settings of checks on vendors' work."""

from pydantic import Field

from cereals_common.settings.section import Section


class QualitySettings(Section):
    """How far vendors are checked, beyond `tasks.check_share`, and what follows."""

    suspend: bool = True
    """Stop giving work to a vendor or annotator that fails its checks. If false, only name it."""
    max_check_share: float = Field(0.1, ge=0, le=1)
    """No more tasks are repeated once checks are this share of all that the budget should buy."""
    wait_minutes: float = Field(30, ge=0)
    """How long a repeated task is kept for another vendor, before its first one may have it."""

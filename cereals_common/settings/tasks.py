"""The settings of tasks, and of the gateway that hands them out."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from cereals_common.settings.section import Section

# What one submission may hold. A message stays below the 4 MiB that a default client accepts,
# since rework sends its shapes out again.
MAX_MESSAGE_BYTES = 3 << 20
MAX_SHAPES = 10_000
MAX_VERTICES = 150_000
MAX_MASK_PIXELS = 1 << 27


class TaskSettings(Section):
    """What vendors are shown, and on what terms."""

    instructions: str = ""
    """Your guidance to annotators, which vendors get with the classes."""
    margin: int | None = Field(None, ge=0)
    """Show only this many pixels around each region or question, and hide the rest of the image.
    Unset, vendors see a wide rectangle of context; in a project made by release 0.1.0, it is 32."""
    whole_image: bool = False
    """Show vendors the whole image, whatever the margin."""
    sheet_size: int = Field(10, ge=1, le=200)
    """How many questions are leased and paid together."""
    prelabels: bool = False
    """Send the model's prediction for annotators to correct. It needs `price.fee`, since a
    pre-label that is returned unchanged earns no clicks."""
    headroom: float = Field(3, ge=1, le=1000)
    """A task's maximum price pays for this many times its predicted clicks, plus a click for
    each four pixels of its regions' borders."""
    lease_seconds: int = Field(1800, ge=1)
    """How long a lease lasts when the vendor does not say."""
    max_lease_seconds: int = Field(14 * 24 * 3600, ge=1, le=365 * 24 * 3600)
    """The longest that a vendor may ask for at a time and, while other vendors wait, in all."""
    max_leases: int = Field(2000, ge=1)
    """How many live leases one vendor may hold."""
    max_skips: int = Field(2, ge=1)
    """After this many skips a task is closed, until `cereals reopen`. A vendor that skips a task
    does not get it again for `round.deadline_hours`, unless there is no other vendor."""
    check_share: float = Field(0.02, ge=0, le=1)
    """The share of tasks that are checked, by a hidden known answer or by having them labelled
    again. New vendors and annotators are checked more. 0 turns checks off."""
    check_tolerance: int = Field(2, ge=0, le=32)
    """How many pixels a boundary may be off in a known-answer task."""


class GatewaySettings(Section):
    """Where vendors connect."""

    host: str = "127.0.0.1"
    """The address to listen on. Off loopback it needs TLS, or `behind_tls_proxy`."""
    port: int = Field(50051, ge=0, le=65535)
    """The port to listen on; 0 takes a free one."""
    certificate: Path | None = None
    """A PEM certificate chain, which turns TLS on. It is read again when it changes."""
    private_key: Path | None = None
    """The certificate's PEM key."""
    client_ca: Path | None = None
    """PEM authorities; when set, a vendor needs a certificate from one, besides its token."""
    behind_tls_proxy: bool = False
    """Allow plaintext off loopback, because a proxy in front ends TLS."""
    requests_per_second: float = Field(1000, ge=1)
    """How often one vendor may call one gateway."""

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if bool(self.certificate) != bool(self.private_key):
            raise ValueError("TLS needs both certificate and private_key")
        if self.client_ca and not self.certificate:
            raise ValueError("client_ca needs TLS: set certificate and private_key too")
        return self

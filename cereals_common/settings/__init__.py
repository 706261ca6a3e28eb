"""All settings, read from a project's `cereals.yaml` and from `CEREALS_*` variables."""

import re
from pathlib import Path
from typing import Any, Self, cast

import yaml
from pydantic import Field, NonNegativeInt, SecretStr, ValidationError, model_validator
from pydantic_settings import EnvSettingsSource

from cereals_common.errors import UsageError
from cereals_common.settings import deployment, rounds
from cereals_common.settings.data import ImageSettings, LabelSettings, VideoSettings
from cereals_common.settings.deployment import KubernetesSettings
from cereals_common.settings.idle import warn_of_idle
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.money import BudgetSettings, RateCard
from cereals_common.settings.quality import QualitySettings
from cereals_common.settings.scoring import ScoringSettings
from cereals_common.settings.section import Section
from cereals_common.settings.selection import SelectionSettings, StopSettings
from cereals_common.settings.tasks import GatewaySettings, TaskSettings
from cereals_common.settings.training import TrainingSettings

SETTINGS_FILE = "cereals.yaml"
_PREFIX = "CEREALS_"
_SECRETS = {"password", "access_key", "secret_key", "token", "internal_token", "url"}


class Settings(Section):
    seed: NonNegativeInt = 0
    """Seeds every random choice."""
    classes: tuple[str, ...] = ()
    """The classes of a project that `cereals serve` starts anew. Later, use `cereals classes`."""
    sources: dict[str, deployment.SourceSettings] = Field(default_factory=dict)
    """Sources of pool images by name, besides those given to `cereals ingest`."""
    internal_token: SecretStr | None = Field(default=None, min_length=16)
    """What the services show each other. Unset, one is made and kept in the project's folder."""
    cache_dir: Path | None = None
    """Where encoder features are cached. Unset: in the project's folder."""

    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    price: RateCard = Field(default_factory=RateCard)
    selection: SelectionSettings = Field(default_factory=SelectionSettings)
    stop: StopSettings = Field(default_factory=StopSettings)
    round: rounds.RoundSettings = Field(default_factory=rounds.RoundSettings)
    validation: rounds.ValidationSettings = Field(default_factory=rounds.ValidationSettings)
    tasks: TaskSettings = Field(default_factory=TaskSettings)
    quality: QualitySettings = Field(default_factory=QualitySettings)
    images: ImageSettings = Field(default_factory=ImageSettings)
    video: VideoSettings = Field(default_factory=VideoSettings)
    labels: LabelSettings = Field(default_factory=LabelSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    scoring: ScoringSettings = Field(default_factory=ScoringSettings)
    inpainting: InpaintingSettings = Field(default_factory=InpaintingSettings)
    retention: rounds.RetentionSettings = Field(default_factory=rounds.RetentionSettings)
    ledger: deployment.LedgerSettings = Field(default_factory=deployment.LedgerSettings)
    store: deployment.StoreSettings = Field(default_factory=deployment.StoreSettings)
    trainer: deployment.TrainerSettings = Field(default_factory=deployment.TrainerSettings)
    scorer: deployment.ScorerSettings = Field(default_factory=deployment.ScorerSettings)
    selector: deployment.SelectorSettings = Field(default_factory=deployment.SelectorSettings)
    gateway: GatewaySettings = Field(default_factory=GatewaySettings)
    console: deployment.ConsoleSettings = Field(default_factory=deployment.ConsoleSettings)
    labeller: deployment.LabellerSettings = Field(default_factory=deployment.LabellerSettings)
    metrics: deployment.MetricsSettings = Field(default_factory=deployment.MetricsSettings)
    kubernetes: KubernetesSettings = Field(default_factory=KubernetesSettings)

    @model_validator(mode="after")
    def _prices_agree(self) -> Self:
        self.budget.check(self.price)
        if self.tasks.prelabels and not self.price.fee:
            raise ValueError("tasks.prelabels needs price.fee: a correct pre-label earns no clicks")
        return self


def load_settings(folder: Path) -> Settings:
    """Read the folder's settings file, if it has one, overridden by the environment."""
    path = folder / SETTINGS_FILE
    given = _read(path) if path.is_file() else {}
    try:
        settings = Settings.model_validate(_merge(given, _variables()), context=folder.resolve())
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise UsageError(f"wrong settings in {path} or {_PREFIX}* variables:\n{problems}") from None
    warn_of_idle(settings)
    return settings


class _Loader(yaml.SafeLoader):
    """Refuses a repeated name, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"{key.value!r} appears twice; join the two{key.start_mark}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            given = yaml.load(file, _Loader) or {}
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(given, dict):
        raise UsageError(f"{path} must hold lines such as `seed: 1`, with a space after the colon")
    return given


class _Variables(EnvSettingsSource):
    """`CEREALS_A__B` sets `b` in section `a`; a list or a mapping is written as in the file."""

    def decode_complex_value(self, field_name: str, field: Any, value: str) -> Any:
        try:
            return yaml.safe_load(value) if value[0] in "[{" else value
        except yaml.YAMLError as error:
            variable = next(name for name, text in self.env_vars.items() if text == value)
            raise UsageError(f"{variable.upper()} is not valid YAML: {error}") from None


def _variables() -> dict[str, Any]:
    """The settings in the environment, with any unknown section, so that it is refused."""
    source = _Variables(
        cast(Any, Settings),
        env_prefix=_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        env_parse_none_str="null",
    )
    nested = (re.match(rf"{_PREFIX}(.+?)__", name, re.IGNORECASE) for name in source.env_vars)
    return {match[1]: {} for match in nested if match} | source()


def _merge(base: Any, over: Any) -> Any:
    """`over` laid on `base`, mapping by mapping."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {name: _merge(base.get(name), value) for name, value in over.items()}
    return over


def _describe(problem: Any) -> str:
    place = ".".join(map(str, problem["loc"]))
    message = problem["msg"].removeprefix("Value error, ")
    if not isinstance(problem["input"], dict) and _SECRETS.isdisjoint(problem["loc"]):
        message += f" (found {problem['input']!r})"
    return f"{place}: {message}" if place else str(message)

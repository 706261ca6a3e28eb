"""A hash of the user's own code and weights, so that no result outlives a change to them."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from cereals_common.settings.model import ModelSettings


def code_digest(model: ModelSettings, strategy: str = "") -> str:
    """Hash the files behind `model.factory`, `model.weights` and a strategy of the user's own.

    The code is that of the whole top-level package, which is found but not imported. With none of
    the three it is the empty string.
    """
    files = [file for name in (model.factory or "", strategy) for file in _sources(name)]
    if model.weights and model.pretrained:
        files += sorted(model.weights.expanduser().glob("*.safetensors"))
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest() if files else ""


def _sources(name: str) -> list[Path]:
    """The Python files of the package that `package.module:name` is in; none if it is not found."""
    module, colon, _ = name.partition(":")
    package = module.partition(".")[0]
    if not (colon and package and (spec := find_spec(package))):
        return []
    if folders := spec.submodule_search_locations:
        return sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec.has_location and spec.origin else []

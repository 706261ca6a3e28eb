"""Fill a folder for `model.weights`: `download_weights.py FOLDER [TIMM_NAME...]`.

With no name, it takes the default encoders.
"""

import shutil
import sys
from pathlib import Path

from cereals_common.models.encoders import find_weights
from cereals_common.settings.model import ModelSettings

if __name__ == "__main__":
    folder, settings = Path(sys.argv[1]), ModelSettings()
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or (settings.encoder, settings.detail_encoder):
        if name and (weights := find_weights(name, settings)):
            shutil.copyfile(weights, folder / f"{name}.safetensors")

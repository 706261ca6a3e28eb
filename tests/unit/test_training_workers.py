import os
import subprocess
import sys
from pathlib import Path

import torch

from cereals_common.learning.train import train
from cereals_common.models.files import dump_model
from cereals_common.settings.model import ModelSettings
from tests.support.models import TINY_MODEL, Pictures

CUSTOM = ModelSettings(architecture="custom", factory="tests.support.networks:small")


def fit(model):
    torch.set_num_threads(1)
    pictures = Pictures()
    return train(pictures.job(model=model), pictures.load, device=torch.device("cpu")), pictures


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", world_size=2, rank=rank)
    for name, model in (("frozen", TINY_MODEL), ("custom", CUSTOM), ("alone", TINY_MODEL)):
        if name == "alone":
            torch.distributed.destroy_process_group()
        trained, pictures = fit(model)
        (folder / f"{name}{rank}").write_bytes(dump_model(trained.model))
        (folder / f"{name}{rank}.loads").write_text(str(len(pictures.loads)))


def test_two_workers_share_the_images_and_end_with_one_model(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, __file__, str(tmp_path)]
    workers = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    assert [worker.wait() for worker in workers] == [0, 0]

    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files["frozen0"] == files["frozen1"] == files["alone0"]
    assert files["custom0"] == files["custom1"]
    assert int(files["frozen0.loads"]) < int(files["alone0.loads"])


if __name__ == "__main__":
    work(int(sys.argv[2]), Path(sys.argv[1]))

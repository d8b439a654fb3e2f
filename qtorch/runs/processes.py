"""How many processes and GPUs a trainer needs, and whether that many were started."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import DictConfig, OmegaConf

from qtorch.runs import fitting, settings


class Needs(NamedTuple):
    nodes: int
    tasks_per_node: int
    gpus_per_node: int


def needs(trainer: Mapping[str, Any], all_devices: int) -> Needs:
    """Read off the settings alone, since a cluster's login node has no GPU to ask.

    `all_devices` is the number that `devices=auto` or -1 stands for. `accelerator=auto` counts as
    a GPU.
    """
    on_gpus = trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda")
    devices = trainer.get("devices", "auto")
    if isinstance(devices, str) and "," in devices:
        devices = [int(index) for index in devices.split(",") if index.strip()]
    if isinstance(devices, list) and devices:
        tasks = len(devices)
        gpus = max(devices) + 1
    elif str(devices) in ("auto", "-1"):
        tasks = gpus = all_devices if on_gpus else 1
    elif str(devices).isdecimal() and int(devices) > 0:
        tasks = gpus = int(devices)
    else:
        raise ValueError(f"trainer.devices must be auto, a count or a list, got {devices!r}")
    return Needs(trainer.get("num_nodes", 1), tasks, gpus if on_gpus else 0)


def placement_settings(composed: DictConfig) -> dict[str, Any]:
    """The trainer's settings that say where it runs. They resolve before the data is loaded."""
    keys = [key for key in fitting.PLACEMENT_KEYS if key in composed.trainer]
    values = {key: composed.trainer[key] for key in keys}
    return {k: settings.plain(v) if OmegaConf.is_config(v) else v for k, v in values.items()}


def refuse_nested_processes(composed: DictConfig) -> None:
    """Lightning starts its processes by repeating the command, here the whole sweep."""
    trainer = placement_settings(composed)
    wanted = needs(trainer, all_devices=torch.cuda.device_count())
    if wanted.nodes * wanted.tasks_per_node > 1 or "ddp" in str(trainer.get("strategy")).lower():
        raise ValueError(
            "-m with trainer=ddp or several devices per run needs launcher=slurm; or keep "
            "trainer.devices=1, and run several jobs at once with launcher=joblib"
        )


def started_from_outside() -> int | None:
    """How many copies of this command srun or torchrun started. None if neither did."""
    if TorchElasticEnvironment.detect():
        return int(os.environ["WORLD_SIZE"])
    if "SLURM_NTASKS" not in os.environ or SLURMEnvironment.job_name() in ("bash", "interactive"):
        return None
    # The shell of sbatch or salloc has the variables of the whole allocation, and is one process.
    is_sbatch = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    is_salloc = "SLURM_PROCID" not in os.environ
    return 1 if is_sbatch or is_salloc else int(os.environ["SLURM_NTASKS"])


def join(composed: DictConfig, in_sweep: bool) -> int:
    """This process's rank. Raises unless all of devices x nodes are there, or will be started."""
    trainer = fitting.placement(placement_settings(composed))
    wanted = trainer.num_devices * trainer.num_nodes
    cluster = getattr(trainer.strategy, "cluster_environment", None)  # none on a single device
    started = started_from_outside()
    if started is None and cluster is not None and cluster.creates_processes_externally:
        by_hand = isinstance(cluster, LightningEnvironment)
        started = int(os.environ.get("WORLD_SIZE", wanted)) if by_hand else cluster.world_size()
    if started not in (None, wanted):
        raise ValueError(_wrong_world_size(trainer, f"{started} were started"))
    if cluster is not None:
        try:
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
        except ValueError as error:
            raise ValueError(_wrong_world_size(trainer, "the nodes hold other numbers")) from error
    if started is None and wanted > 1 and in_sweep:
        refuse_nested_processes(composed)
    if isinstance(cluster, LightningEnvironment):
        _check_launch_by_hand(cluster.node_rank(), trainer.num_nodes)
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    return trainer.global_rank


def _wrong_world_size(trainer: Trainer, found: str) -> str:
    devices = trainer.num_devices
    nodes = trainer.num_nodes
    if TorchElasticEnvironment.detect() or "SLURM_NTASKS" not in os.environ:
        launch = f"torchrun --nnodes={nodes} --nproc-per-node={devices}"
    else:
        launch = f"srun --nodes={nodes} --ntasks-per-node={devices}"
    return (
        f"trainer.devices={devices} x trainer.num_nodes={nodes} needs a world size of "
        f"{devices * nodes} process(es), but {found}; launch with `{launch}`, or make those two "
        "settings match the launch, with trainer=ddp"
    )


def _check_launch_by_hand(node_rank: int, nodes: int) -> None:
    """Each of these mistakes would leave the nodes waiting for each other."""
    if nodes == 1 and node_rank > 0:
        raise ValueError(f"NODE_RANK is {node_rank}; set trainer.num_nodes to the number of nodes")
    if nodes > 1 and ("MASTER_PORT" not in os.environ or node_rank not in range(nodes)):
        raise ValueError(
            f"trainer.num_nodes={nodes} needs srun or torchrun, or on each node MASTER_ADDR, "
            f"MASTER_PORT and its own NODE_RANK from 0 to {nodes - 1}"
        )

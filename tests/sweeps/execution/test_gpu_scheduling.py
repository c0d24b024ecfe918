"""Tasks that ask for GPUs, on a real Ray with logical ones. No GPU is needed, or touched."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from sweeps.core.chunks import Chunk
from sweeps.execution.scheduler import create_schedulers
from sweeps.study.loading import plan_study
from tests.plugins import isolate_registries, run_notebook_cell  # noqa: F401
from tests.sweeps.cluster import start_cluster
from tests.sweeps.helpers import COMMAND, read_stored_pairs, run_test_study, start_process

STUDY = {"problem": "font", "trainers": "rprop", "device": "cuda", "max_epochs": 10**6, "goal": 99}


def make_gpu_spy(directory):
    """In each worker: record a chunk's options, wait for the other GPU, train on the CPU."""

    def install_spy():
        import time

        import ray

        from lrtrain.training import devices
        from sweeps.experiments.network import network_training

        train = network_training.train

        def record_and_train(*arguments, device, **options):
            record = {
                "device": device,
                "gpu_count": ray.get_runtime_context().get_assigned_resources().get("GPU", 0),
                "ids": list(map(str, ray.get_gpu_ids())),
                "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
                "replicas": options["replicas"],
            }
            (directory / f"{device} {options['first']}").write_text(json.dumps(record))
            deadline = time.monotonic() + 60
            while device != "cpu" and time.monotonic() < deadline:
                if any(directory.glob("cuda:0 *")) and any(directory.glob("cuda:1 *")):
                    break
                time.sleep(0.05)
            return train(*arguments, **options)

        network_training.train = record_and_train
        devices.open_gpu = lambda device: SimpleNamespace(description=device)

    return install_spy


@contextmanager
def start_two_gpus(visible, **runtime_env):
    import ray

    with patch.dict(os.environ), start_cluster() as nodes:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        os.environ.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
        nodes.add_node(num_cpus=2, num_gpus=2)
        with ray.init(nodes.address, runtime_env=runtime_env):
            yield


@pytest.mark.parametrize("visible", [None, "5,3"])
def test_large_chunks_are_spread_over_the_gpus_and_told_which(visible):
    (directory := Path("records").absolute()).mkdir()
    with start_two_gpus(visible, worker_process_setup_hook=make_gpu_spy(directory)):
        run_test_study(STUDY | {"device": ["cuda", "cpu"], "replicas": 40_000}, ray=True)
    assert len(set(read_stored_pairs("out"))) == 80_000
    records = [json.loads(path.read_text()) for path in directory.iterdir()]
    first, second = (visible or "0,1").split(",")
    assert {(record["device"], record["gpu_count"], *record["ids"]) for record in records} == {
        ("cpu", 0),
        ("cuda:0", 1, first),
        ("cuda:1", 1, second),
    }
    gpu_records = [record for record in records if record["gpu_count"]]
    assert {record["visible"] for record in gpu_records} == {visible}
    assert sorted(record["replicas"] for record in gpu_records)[1] >= 1024  # one has the remainder


@pytest.mark.parametrize(
    ("problem", "min_replicas"), [("node", 100_000), ("font", 9000), ("wine", 1024)]
)
def test_even_a_first_chunk_fills_a_gpu(problem, min_replicas):
    changes = {"problem": problem, "replicas": 10**6}
    plan = plan_study(STUDY | changes | {"device": ["cpu", "cuda"]}, {})
    chunks = [Chunk(c, range(c.replicas)) for c in plan.study.cells]
    on_cpu, on_gpu = create_schedulers(chunks, plan.inputs)
    assert (on_cpu.resources.gpus, on_gpu.resources.gpus) == (0, 1)
    assert len(on_cpu.take_task(2)[0].indices) < 10
    assert len(on_gpu.take_task(2)[0].indices) >= min_replicas


def test_python_trainer_sees_only_its_own_gpu():
    run_notebook_cell("""
        import os
        @plugin.trainer(gpus=1)
        def report_gpu(seed):
            return {"success": True, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"])}
    """)
    with start_two_gpus("5,3"):
        gpus = (
            run_test_study({"trainers": "report-gpu", "replicas": 2}, ray=True)
            .replicas()["final_gpu"]
            .to_pylist()
        )
    assert set(gpus) <= {3, 5}


def test_cluster_without_gpus_says_that_it_waits():
    Path("s.yaml").write_text(json.dumps(STUDY))
    with (
        start_cluster(1) as nodes,
        start_process(*COMMAND, "run", "s.yaml", "--ray", nodes.address, "--no-track") as driver,
    ):
        assert any("no GPUs; waiting" in line for line in driver.stderr)
        assert driver.poll() is None

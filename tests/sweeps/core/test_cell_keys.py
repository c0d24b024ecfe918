from lrtrain.plugin.python_trainer import PythonTrainer
from sweeps.core.cells import Origin
from sweeps.experiments.experiment_factory import create_experiment
from sweeps.experiments.plugins.lookup import TrainerReference


def test_only_a_python_trainers_key_holds_its_revision(monkeypatch):
    def compute_keys():
        references = (TrainerReference("t", Origin(None, "code", kind)) for kind in (False, True))
        return [create_experiment(r).compute_cache_key("d", {}, 0) for r in references]

    before = compute_keys()
    monkeypatch.setattr(PythonTrainer, "revision", 99)
    assert [old == new for old, new in zip(before, compute_keys(), strict=True)] == [True, False]

import subprocess
import sys

PROGRAM = """
import sys, threading, time
from sweeps.core.experiment import RunContext
from sweeps.study.loading import plan_study

plan = plan_study({"problem": "wine", "trainers": "rprop", "max_epochs": 1}, {})
(cell,), (experiment,) = plan.study.cells, plan.inputs.experiments.values()
assert "pandas" not in sys.modules
has_started, has_finished = threading.Event(), threading.Event()

class DelayingFinder:
    def find_spec(self, name, *_):
        if name == "pandas.compat":
            import _imp
            has_started.set()
            _imp.release_lock()  # or no other thread could import anything meanwhile
            has_finished.wait(3)
            _imp.acquire_lock()

import sklearn.dummy, sklearn.linear_model, lrtrain
lrtrain.train("xor", "rprop")
sys.meta_path.insert(0, DelayingFinder())
threading.Thread(target=__import__, args=["pandas"]).start()
has_started.wait()
print(len(experiment.run_replicas(cell, range(1), RunContext(plan.inputs.data[cell.data]))))
has_finished.set()
"""


def test_data_is_scored_while_another_thread_imports_pandas():
    """pyarrow imports pandas on first use, in the driver's thread."""
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.stdout == "1\n", process.stderr

import subprocess
import sys
from pathlib import Path


def test_the_fault_script_in_short():
    """It kills a worker in a checkpoint, and then the launcher in an evaluation."""
    script = Path(__file__).parents[1] / "benchmarks/faults.py"
    said = subprocess.check_output([sys.executable, script, "--kills", "2"], text=True)
    assert said.count(": same result") == 2

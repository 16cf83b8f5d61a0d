import re
import sys
from pathlib import Path

from helpers import execute


def test_the_tutorial_runs_and_its_assertions_hold(tmp_path):
    text = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()
    (tmp_path / "exp.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    result = execute(sys.executable, "exp.py", cwd=tmp_path)
    assert result.stdout.startswith("===== Perf-Sim Report: exp =====")
    assert (tmp_path / "perf_sim_output" / "exp_pipeline_summary.csv").exists()

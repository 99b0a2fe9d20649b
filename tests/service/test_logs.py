import subprocess
import sys

SCRIPT = """
import logging, sys
from aiace_node.service.logs import start_logging
start_logging()
name = sys.argv[1]
try:
    try:
        float(name)
    except ValueError:
        try:
            open(f"/{name}'s.dcm")
        except OSError as error:
            raise RuntimeError(f"no\\nDETAIL:  Failing row contains ({name}).") from error
except RuntimeError:
    logging.getLogger("aiace_node").exception("job 7 failed")
"""


def test_a_traceback_keeps_its_causes_and_loses_the_values_that_they_quote():
    command = [sys.executable, "-c", SCRIPT, "Zebrawood"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Zebrawood" not in log
    for kept in ("job 7 failed", "line 8", "could not convert string to float", "No such file"):
        assert kept in log

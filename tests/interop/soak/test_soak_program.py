"""The soak still runs, and its checks can fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.bulk import MIB, numbered
from helpers.warren import PROGRAM

from .gauges import Sample, verdicts
from .ledger import SIZES, Ledger

pytestmark = pytest.mark.warren_only


def test_a_few_seconds_lose_nothing(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "soak", "--minutes", "0.03"],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "WARREN_BIN": str(PROGRAM), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and "PASSED" in run.stdout, run.stdout + run.stderr


def test_ledger_notices_loss_damage_and_a_second_copy_at_qos_2():
    ledger = Ledger()
    ledger.add_receiver("mqtt-2")
    ledger.acknowledge(numbers := ledger.issue("mqtt-2", 2))
    body = numbered(numbers[0], SIZES["mqtt-2"])
    ledger.receive("mqtt-2", body)
    assert (ledger.missing(), ledger.faults) == ({"mqtt-2": [numbers[1]]}, [])
    for wrong in (body, body[:-1], numbered(numbers.stop, len(body))):
        ledger.receive("mqtt-2", wrong)
    assert len(ledger.faults) == 3


@pytest.mark.parametrize(("field", "rise"), [("heap", MIB), ("descriptors", 1), ("disk", 2 * MIB)])
def test_a_steady_rise_is_not_flat(field, rise):
    level = [Sample(60 * minute, 0, 0, 0, 0, 0) for minute in range(20)]
    rising = [it._replace(**{field: minute * rise}) for minute, it in enumerate(level)]
    assert all(is_flat for _, is_flat in verdicts(level))
    assert [text.split(":")[0] for text, is_flat in verdicts(rising) if not is_flat] == [field]

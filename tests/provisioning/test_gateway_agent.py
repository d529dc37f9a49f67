"""How a host sums its logs, and what `tritonup usage` makes of the sums."""

import ast
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provisioning.gateway import agent_files
from provisioning.gateway_agent import counting
from provisioning.gateway_agent.counting import Meter
from tritonup.monitoring.usage import Row, Usage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Hosts run Linux.")
CHAT = "web\t/v1/chat/completions\t200\tchat\t7\t5\n"


def meter(folder):
    logs = [str(folder / "log"), str(folder / "absent")]
    return Meter(folder / "counts.json", logs, folder / "metrics", folder / "models")


def append(folder, text):
    with (folder / "log").open("ab") as log:
        log.write(text.encode() if isinstance(text, str) else text)


def usage(folder, running):
    while running.catch_up():
        pass
    return Usage.parse((folder / "metrics").read_bytes().decode())


def test_statuses_and_tokens_are_summed_by_key_model_and_api(tmp_path):
    (tmp_path / "models/scale").mkdir(parents=True)
    append(tmp_path, CHAT * 2 + CHAT.replace("200", "499"))
    for status, model in [(200, "app"), (500, "app"), (429, "scale"), (400, "typo"), (429, "..")]:
        append(tmp_path, f"sam\thttp\t{status}\t{model}\t0\t0\n")
    assert usage(tmp_path, meter(tmp_path)).rows == (
        Row("sam", None, "http", 2, 1, 1, None, None),
        Row("sam", "app", "http", 2, 1, 0, None, None),
        Row("sam", "scale", "http", 1, 0, 1, None, None),
        Row("web", "chat", "openai", 3, 0, 0, 21, 15),
    )


def test_a_line_counts_once_across_crashes_and_the_log_frees_its_disk(tmp_path):
    append(tmp_path, CHAT * 60_000 + CHAT[:9])
    first = usage(tmp_path, running := meter(tmp_path))
    running.save()
    assert first.rows[0].requests == 60_000
    assert (tmp_path / "log").stat().st_blocks * 512 < 100_000
    append(tmp_path, CHAT[9:])
    assert usage(tmp_path, running).rows[0].requests == 60_001  # It does not save this one.
    again = usage(tmp_path, meter(tmp_path))
    assert (again.rows[0].requests, again.since) == (60_001, first.since)
    (tmp_path / "log").write_text(CHAT)
    assert usage(tmp_path, meter(tmp_path)).rows[0].requests == 60_002


def test_damaged_counts_start_again_and_say_so(tmp_path, capsys):
    append(tmp_path, CHAT * 1000)
    usage(tmp_path, meter(tmp_path))
    (tmp_path / "counts.json").write_text('{"since": 1')
    append(tmp_path, CHAT)
    found = usage(tmp_path, meter(tmp_path))
    assert found.rows[0].requests == 1 and found.since > 1
    assert "is damaged" in capsys.readouterr().err


def test_a_link_in_a_logs_place_is_left_alone(tmp_path):
    (tmp_path / "other").write_text(CHAT)
    (tmp_path / "log").symlink_to("other")
    assert usage(tmp_path, meter(tmp_path)).rows == ()
    assert (tmp_path / "other").read_text() == CHAT


def test_the_series_have_a_limit_past_which_requests_still_count(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "MOST_SERIES", 10)
    append(tmp_path, "".join(f"web\thttp\t200\tm{number}\t0\t0\n" for number in range(100)))
    rows = usage(tmp_path, meter(tmp_path)).rows
    assert (len(rows), sum(row.requests for row in rows)) == (11, 100)


@given(st.binary(max_size=40), st.text(st.characters(codec="utf-8"), min_size=1, max_size=12))
def test_any_model_name_stays_text_and_other_bytes_spoil_no_line(noise, model):
    with tempfile.TemporaryDirectory() as name:
        append(folder := Path(name), noise + b"\n")
        append(folder, f"web\thttp\t200\t{quote(model, safe='')}\t0\t0\n")
        assert [row.model for row in usage(folder, meter(folder)).rows] == [model]


def test_the_agent_needs_only_an_old_pythons_own_library():
    sources = [text for name, text in agent_files().items() if name.endswith(".py")]
    nodes = [node for text in sources for node in ast.walk(ast.parse(text, feature_version=(3, 8)))]
    modules = {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    modules |= {n.module for n in nodes if isinstance(n, ast.ImportFrom) and not n.level}
    assert modules and {name.split(".")[0] for name in modules} <= sys.stdlib_module_names

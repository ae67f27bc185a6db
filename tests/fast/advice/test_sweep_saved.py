"""Saved sweeps: the format, the knee, `sweep compare` and the plot."""

import json
import sys

import pytest

from tests.fast.box import FAST, cli

SAMPLE = FAST / "formats" / "sweep-1.json"


def saved(folder, *steps, name="run.json", **fields):
    """Each step is a setting, the metric of each run, watts and degrees."""
    document = json.loads(SAMPLE.read_text()) | {"command": ["bench"], "metric": "(.*)", **fields}
    document["steps"] = [
        {
            "setting": setting,
            "limit": 1000 + number,
            "runs": [
                {"seconds": 1, "metric": metric, "package_watts": watts, "celsius": celsius}
                for metric in metrics
            ],
        }
        for number, (setting, metrics, watts, celsius) in enumerate(steps)
    ]
    (folder / name).write_text(json.dumps(document))
    return folder / name


def compare(*words, code=0):
    result = cli("sweep", "compare", *words)
    assert result.exit_code == code and "Traceback" not in result.stderr, result.stderr
    return result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_keeps_opening(tmp_path, encoding):
    copy = tmp_path / "copy.json"
    copy.write_bytes(SAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    (read,) = json.loads(compare(copy, "--format", "json").stdout)["sweeps"]
    original = json.loads(SAMPLE.read_text())
    assert [step["runs"] for step in read["steps"]] == [step["runs"] for step in original["steps"]]
    assert read["machine"] == original["machine"]
    assert read["knee"]["line"] == "max_frequency: 4.5 GHz"


def test_each_step_stands_against_the_lowest(tmp_path):
    path = saved(tmp_path, ("4.5 GHz", [100], 134, 65), ("none", [112], 200, 85))
    text = compare(path).stdout
    assert "+12% throughput for +49% power, +20 °C" in text
    assert "`hosttune edit`" in text and "lanes.ci:  max_frequency: 4.5 GHz" in text


@pytest.mark.parametrize(
    ("speeds", "watts", "knee"),
    [
        ([[100], [128], [144]], [85, 134, 200], 1),
        ([[100], [120], [130], [133], [134]], [100, 115, 130, 170, 220], 2),
        ([[100], [104], [106]], [400, 500, 600], 0),  # it bends, but no step pays
        ([[100], [125], [150]], [400, 500, 600], 2),
        ([[100], [100.5], [99]], [100, 100, 100], 0),
        ([[100], [150], [140]], [100, 140, 200], 1),  # the top step throttles
        ([[90, 110], [95, 115]], [100, 102], 0),  # within the spread
        ([[100], [130]], [100, 95], 1),
    ],
)
def test_the_knee(tmp_path, speeds, watts, knee):
    steps = [(f"{n} GHz", *pair, None) for n, pair in enumerate(zip(speeds, watts, strict=True))]
    (read,) = json.loads(compare(saved(tmp_path, *steps), "--format=json").stdout)["sweeps"]
    assert read["knee"]["setting"] == f"{knee} GHz"


def test_markdown_sets_runs_side_by_side_and_keeps_text_as_text(tmp_path):
    other = saved(
        tmp_path, ("4.5 GHz", [50], 100, None), ("a|b", [60], None, None), command=["<b>*x*"]
    )
    lines = compare(SAMPLE, other, "--format", "markdown").stdout.splitlines()
    rows = {line.split(" | ")[0]: line for line in lines if line.startswith("|")}
    assert "| A clock |" in lines[0] and "| B per joule |" in lines[0]
    assert "| 4.50 GHz |" in rows["| 4.5 GHz"] and "| 50 | 0.5 | 100 W | n/a |" in rows["| 4.5 GHz"]
    assert {line.replace("\\|", "").count("|") for line in rows.values()} == {11}
    assert any(r"\<b\>\*x\*" in line for line in lines)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2}, "a newer hosttune"),
        ({"kind": "gpu"}, "one kind at a time"),
        ({"steps": [{"runs": []}]}, "no runs"),
        ({"steps": [{"runs": [{"seconds": 0}]}]}, "seconds must be"),
        ({"steps": [{"runs": [{"seconds": 1, "celsius": float("nan")}]}]}, "celsius must be"),
        ({"steps": [{"runs": [{"seconds": 1, "metric": "9"}]}]}, "metric must be"),
        ({"command": None}, "command must be"),
        ("version: 1", "not a saved sweep"),
        ("[" * 5000, "not a saved sweep"),
        (None, "cannot be read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused(tmp_path, change, said):
    path = tmp_path / "bad.json"
    if isinstance(change, dict):
        change = json.dumps(json.loads(SAMPLE.read_text()) | change)
    if change:
        path.write_text(change)
    result = compare(SAMPLE, path, code=2)
    assert said in result.stderr and result.stdout == ""


def test_the_plot_names_each_step_and_the_knee(tmp_path):
    other = saved(tmp_path, ("3 GHz", [5], 90, None), name="_$x^$.json")
    compare(SAMPLE, other, "--plot", tmp_path / "plot.SVG")
    picture = (tmp_path / "plot.SVG").read_text()
    for text in ("4.5 GHz (knee)<", ">3 GHz<", "package power (W)", "_$x^$.json"):
        assert text in picture


def test_a_plot_without_matplotlib_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "hosttune[plot]" in compare(SAMPLE, "--plot", tmp_path / "a.png", code=2).stderr

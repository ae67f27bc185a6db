"""lint ignores what git ignores."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from hosttune.advice.lint.files import list_files
from hosttune.advice.lint.limits import LeftOut

CLASS_NAMES = "alnum alpha blank digit lower space upper xdigit"
CLASSES = [f"[:{name}:]" for name in CLASS_NAMES.split()]
LETTERS = [*"aaabbZ17!: \t#x"]


def listed(folder):
    left_out = LeftOut()
    files = list_files([str(folder)], left_out)
    assert not left_out.skipped
    return {os.path.relpath(file, folder) for file in files} - {".gitignore"}


def create(folder, names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).touch()


@pytest.mark.parametrize(
    ("line", "ignored", "kept"),
    [
        ("run[[:digit:]].sh", "run1.sh", "rund].sh"),
        ("[![:upper:][:digit:]]", "a", "A"),
        ("[z-a]\nc", "c", "b"),
        ("a\t", "a\t", "a"),
        ("a\\  ", "a ", "a"),
        ("a/", "a/b", "b/a"),
        ("a/**\n!a/b", "a/c/b", "a/b"),
        ("/*\n!/a/", "b/c", "a/c"),
        ("*.o\n!a", "a/b.o", "a/b"),
    ],
)
def test_a_pattern(tmp_path, line, ignored, kept):
    create(tmp_path, [ignored, kept])
    (tmp_path / ".gitignore").write_text(line + "\n")
    assert listed(tmp_path) == {kept}


def random_glob(chance):
    def bracket():
        members = chance.choices([*CLASSES, *"abZ17", "a-z"], k=chance.randint(1, 3))
        return "[" + chance.choice(["", "", "!", "^"]) + "".join(members) + "]"

    if chance.random() < 0.15:
        return "**"
    # Older gits take the stars of `a**/b` for a leading `**`, against their own manual.
    pieces = ["*", "*", "*a", "?", bracket(), bracket(), *chance.choices(LETTERS, k=3)]
    glob = "".join(chance.choices(pieces, k=chance.choice([1, 1, 2, 3, 5])))
    return glob + "?" if glob.endswith("**") else glob


def random_line(chance):
    globs = "/".join(random_glob(chance) for _ in range(chance.choice([1, 1, 1, 2, 3])))
    return chance.choice(["", "", "", "!", "/"]) + globs + chance.choice(["", "", "", "/", " "])


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("seed", range(3))
def test_random_rules_agree_with_git(tmp_path, seed):
    chance = random.Random(seed)

    def name():
        return "".join(chance.choices(LETTERS, k=chance.choice([1, 1, 2, 4])))

    cases = {}
    for number in range(100):
        # A folder's name ends with a letter that no file's has, so that the two never clash.
        names = {f"{name()}d/" * chance.choice([0, 0, 1, 2]) + name() for _ in range(15)}
        rules = "\n".join(random_line(chance) for _ in range(4))
        create(tmp_path / str(number), names)
        (tmp_path / str(number) / ".gitignore").write_text(rules)
        cases[number] = rules, names
    git = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}}
    subprocess.run(["git", "init", "-q"], check=True, **git)
    paths = [f"{number}/{name}" for number, (_, names) in cases.items() for name in names]
    answer = subprocess.check_output(
        ["git", "check-ignore", "-z", "--stdin"], input="\0".join(paths).encode(), **git
    )
    ignored = set(answer.decode().split("\0"))
    assert len(paths) / 10 < len(ignored) < len(paths) * 0.9
    for number, (rules, names) in cases.items():
        kept = {name for name in names if f"{number}/{name}" not in ignored}
        assert listed(tmp_path / str(number)) == kept, rules

"""The limits in a workflow of GitHub, Forgejo or Gitea."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

from hosttune.advice.jobs.cutoffs import FORGEJO, Cutoff, of_github_labels
from hosttune.advice.jobs.rules import Limit, Pattern, Rule, matrix_of
from hosttune.config.document import Node

GITHUB_DEFAULT = 360 * 60
LARGEST_MATRIX = 256  # GitHub's own limit

_SPELLING = "timeout-minutes: {}"
_EXPRESSION = re.compile(r"\$\{\{([^}]{0,500})\}\}")
_MATRIX_VALUE = re.compile(r"\s*matrix\.([\w.-]+)\s*(?:\|\|\s*'?([\w.-]+)'?\s*)?")

Combination = dict[str, Node]


def is_workflow(root: Node) -> bool:
    return any(job.fields for job in _field(root, "jobs").fields.values())


def workflow_rules(root: Node, path: Path) -> Iterator[Rule]:
    # GitHub calls a workflow with no name by its path. Forgejo lists the file's name.
    names = frozenset({_field(root, "name").text or f".github/workflows/{path.name}", path.name})
    is_forgejo = path.absolute().parent.parent.name in (".forgejo", ".gitea")
    for key, job in root.fields["jobs"].fields.items():
        label = _field(job, "name").text or key
        matrix = _field(_field(job, "strategy"), "matrix")
        uses = _field(job, "uses").text or ""
        calls = uses.rpartition("/")[2] if uses.startswith("./") else uses
        timeout = _field(job, "timeout-minutes")
        runs_on = _field(job, "runs-on")
        default = FORGEJO.seconds if is_forgejo else GITHUB_DEFAULT
        unstated = Limit(default, "default", root.fields["jobs"].keys[key], _SPELLING)

        anything = _pattern(label, None)
        variants: list[tuple[list[Pattern], Combination | None]] = [
            ([anything, *(matrix_of(anything) if matrix.value else ())], None)
        ]
        if "matrix." in label + (timeout.text or "") + (runs_on.text or ""):
            variants += [(_patterns(label, *both), both[1]) for both in _combinations(matrix)]
        for patterns, values in variants:
            cutoff = FORGEJO if is_forgejo else _github_cutoff(runs_on, values)
            limit = replace(_limit(timeout, values) or unstated, cutoff=cutoff)
            yield from (Rule(pattern, limit, names, calls) for pattern in patterns)


def _github_cutoff(runs_on: Node, values: Combination | None) -> Cutoff:
    labels = runs_on.fields.get("labels", runs_on)
    texts = (label.text or "" for label in labels.items or [labels])
    return of_github_labels(*("?".join(_pattern(text, values)) for text in texts))


def _field(node: Node, key: str) -> Node:
    return node.fields.get(key) or Node(node.place, None)


def _limit(timeout: Node, values: Combination | None) -> Limit | None:
    if timeout.text is None:
        return None
    minutes = "?".join(_pattern(timeout.text, values))
    seconds = float(minutes) * 60 if re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", minutes) else None
    limit = Limit(seconds or None, "workflow", timeout.place, _SPELLING)
    # The edit belongs in the matrix. In place of the expression, it would hit the other jobs too.
    expression = _EXPRESSION.fullmatch(timeout.text.strip())
    if expression and (match := _MATRIX_VALUE.fullmatch(expression[1])):
        node, key = _matrix_node(match[1], values or {}), match[1].rpartition(".")[2]
        spelling = f"{key}: {{}}" if node else ""
        return replace(limit, place=node.place if node else limit.place, spelling=spelling)
    return limit


def _pattern(text: str, values: Combination | None) -> Pattern:
    """The text with the matrix's values filled in, and a gap for every other expression."""
    first, *rest = _EXPRESSION.split(text)
    pieces = [first]
    for expression, after in zip(rest[::2], rest[1::2], strict=True):
        value = None if values is None else _evaluate(expression, values)
        if value is None:
            pieces.append(after)
        else:
            pieces[-1] += value + after
    pieces[0] = pieces[0].lstrip()
    pieces[-1] = pieces[-1].rstrip()
    return tuple(pieces)


def _evaluate(expression: str, values: Combination) -> str | None:
    if not (match := _MATRIX_VALUE.fullmatch(expression)):
        return None
    node = _matrix_node(match[1], values)
    if node and node.value:
        return None if "${{" in (node.text or "") else node.text
    otherwise = match[2] or ""
    return None if re.match(r"[a-z]+\.", otherwise) else otherwise


def _matrix_node(name: str, values: Combination) -> Node | None:
    first, *path = name.split(".")
    node = values.get(first)
    for key in path:
        node = node and node.fields.get(key)
    return node


def _patterns(label: str, own: Combination, whole: Combination) -> list[Pattern]:
    if "matrix." in label:
        return [_pattern(label, whole)]
    # GitHub lists the values in the file's order, and Forgejo by their keys.
    orders = [own.values(), whole.values(), [whole[key] for key in sorted(whole)]]
    lists = {", ".join(text for node in order for text in _leaves(node)) for order in orders}
    return [_pattern(f"{label} ({values})", None) for values in lists]


def _leaves(node: Node) -> list[str]:
    inner = [*node.items, *node.fields.values()]
    return [node.text] if node.text else [text for item in inner for text in _leaves(item)]


def _combinations(matrix: Node) -> list[tuple[Combination, Combination]]:
    """Each job's own values, and those together with what `include` adds."""
    axes = {key: axis for key, axis in matrix.fields.items() if key not in ("include", "exclude")}
    if not all(axis.items for axis in axes.values()):
        return []  # It is worked out while the workflow runs.
    rows = islice(product(*(axis.items for axis in axes.values())), LARGEST_MATRIX if axes else 0)
    excluded = _field(matrix, "exclude").items[:LARGEST_MATRIX]
    owns = [dict(zip(axes, row, strict=True)) for row in rows]
    jobs = [(own, dict(own)) for own in owns if not any(_agree(own, no) for no in excluded)]
    added = []
    for extra in _field(matrix, "include").items[:LARGEST_MATRIX]:
        extended = [whole for own, whole in jobs if _agree(own, extra)]
        for whole in extended:
            whole.update(extra.fields)
        if not extended:
            added.append((extra.fields, extra.fields))
    return jobs + added


def _agree(own: Combination, entry: Node) -> bool:
    shared = own.keys() & entry.fields.keys()
    return all(own[key].plain() == entry.fields[key].plain() for key in shared)

"""Tree -> Config. Values of the wrong shape are skipped here: the schema reports those."""

from collections.abc import Collection

from hosttune.config import keys, values
from hosttune.config.cards import read_cards
from hosttune.config.document import Node
from hosttune.config.loans import read_lend
from hosttune.config.model import Config, ContainerRule, LaneConfig, Selector
from hosttune.config.profiles import read_profiles
from hosttune.config.reader import Reader
from hosttune.config.targets import read_slowing, read_targets
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Place, did_you_mean, quoted


class Builder(Reader):
    def config(self, root: Node, digest: str) -> Config:
        fields, nothing = root.fields, Node(root.place, None)
        self.value(fields.get("version"), values.version)
        sections = ("lanes", "profiles", "gpus", "keep_below")
        contents = [fields[name] for name in sections if name in fields]
        if root.value == fields and all(node.value == {} for node in contents):
            what = "the file has neither lanes nor gpus"
            self.refuse(root.place, what, "add one; to release everything, run `hosttune revert`")
        lanes, keep_below = fields.get("lanes", nothing), fields.get("keep_below", nothing)
        slowing = read_slowing(self, keep_below, lanes.fields)
        return Config(
            digest=digest,
            lanes=tuple(
                self.lane(key, lanes.keys[key], n, lanes.fields) for key, n in lanes.fields.items()
            ),
            cards=tuple(read_cards(self, fields.get("gpus", nothing))),
            profiles=read_profiles(self, fields.get("profiles", nothing), lanes.fields, slowing),
            metrics=bool(self.value(fields.get("metrics"), values.boolean)),
            targets=read_targets(self, keep_below),
            slowing=slowing,
            remember_usage=self.value(fields.get("remember_usage"), values.boolean) is not False,
        )

    def lane(self, name: str, place: Place, node: Node, lanes: Collection[str]) -> LaneConfig:
        self.value(Node(place, name), values.lane_name)
        fields = node.fields
        if "cores" in fields and "cpus" in fields:
            self.refuse(node.keys["cpus"], "the lane has both cores and cpus", "keep one of them")
        elif node.value == fields and not fields.keys() & {"cores", "cpus"}:
            self.refuse(place, "the lane has neither cores nor cpus", "add, say, `cores: 0-3`")
        cores = fields.get("cores")
        rest = bool(cores and _is_rest(cores))
        parts = cores.items or [cores] if cores else []
        return LaneConfig(
            name=name,
            places={"": place} | {key: value.place for key, value in fields.items()},
            cores=EMPTY if rest else self.extent(cores, "cores"),
            selectors=tuple(self.selector(part) for part in parts if part.value == part.fields),
            rest=rest,
            cpus=self.extent(fields.get("cpus"), "cpus"),
            containers=self.each(fields.get("containers"), self.container_rule),
            other_containers=bool(self.value(fields.get("other_containers"), values.boolean)),
            units=self.texts(fields.get("units"), values.unit_name),
            memory_nodes=self.memory_nodes(fields.get("memory_nodes")),
            settings=self.wants(fields, keys.rules_of("lane")),
            former_names=self.texts(fields.get("former_names"), values.lane_name),
            lend=read_lend(self, fields.get("lend"), name, lanes),
        )

    def extent(self, node: Node | None, key: str) -> CpuSet:
        if node is None:
            return EMPTY
        for part in node.items or [node]:
            if _is_rest(part):
                fix = "write `cores: rest`, with nothing beside it"
                self.refuse(part.place, "rest stands alone, and takes whole cores", fix)
                return EMPTY
        if node.text and node.text[0].isalpha() and node.text.isascii():
            fix = did_you_mean(
                node.text, ["rest"], "write a list such as 4-15, rest, or a selector"
            )
            self.refuse(node.place, f"{quoted(node.text)} is not a list", fix)
            return EMPTY
        if node.text and node.text.isascii() and node.text.isdigit():
            number = node.text[:9]
            counted = f"{{count: {number}}}" if key == "cores" else f"`cores: {{count: {number}}}`"
            what = f"a lone number could mean number {number} or {number} of them"
            self.refuse(node.place, what, f"write [{number}] for the one, {counted} for a count")
            return EMPTY
        return self.numbers(node) or EMPTY

    def numbers(self, node: Node | None) -> CpuSet | None:
        if node is None:
            return None
        if node.value == []:
            self.refuse(node.place, "the list is empty", "write numbers and ranges, such as 4-15")
        return CpuSet.union(
            self.value(part, CpuSet.parse) or EMPTY for part in node.items or [node]
        )

    def memory_nodes(self, node: Node | None) -> CpuSet | str | None:
        return self.value(node, values.memory_nodes) if node and node.text else self.numbers(node)

    def selector(self, node: Node) -> Selector:
        fields = node.fields
        if not fields:
            self.refuse(node.place, "the selector is empty", "add a filter or a count")
        return Selector(
            place=node.place,
            numa=self.numbers(fields.get("numa")),
            socket=self.numbers(fields.get("socket")),
            l3=self.numbers(fields.get("l3")),
            kind=self.value(fields.get("kind"), values.core_kind),
            near_gpu=self.value(fields.get("near_gpu"), values.one_gpu),
            take=self.value(fields.get("count"), values.count),
        )

    def container_rule(self, node: Node) -> ContainerRule | None:
        fields = node.fields
        if node.value == {} or fields.keys() >= {"label", "image"}:
            fix = "give each rule its own item in the list"
            self.refuse(node.place, "a rule has either a label or an image", fix)
        return (
            self.value(node, values.name_rule)
            or self.value(fields.get("label"), values.label_rule)
            or self.value(fields.get("image"), values.image_rule)
        )


def _is_rest(node: Node) -> bool:
    return (node.text or "").lower() == "rest"

"""From the path that the user names to a model."""

from pathlib import Path

from hosttune.advice.fit import config_json, gguf, weights
from hosttune.advice.fit.files import NAME_A_MODEL, Fields, open_file, read_object
from hosttune.advice.fit.gguf_header import MAGIC, read_header
from hosttune.advice.fit.model import Model
from hosttune.errors import Refused, listed
from hosttune.quantities import format_size

CONFIG = "config.json"
LARGEST_CONFIG = 8 << 20


def read_model(name: str, size: int | None, notes: list[str]) -> Model:
    """A `size` stands in for the weights, whose files are then not looked at."""
    path = Path(name)
    try:
        if path.is_dir():
            return _from_folder(path, size, notes)
        if path.suffix.lower() == ".gguf" or _starts_as_gguf(path):
            return _from_gguf(path, size, notes)
        if path.suffix == ".safetensors":
            return _from_config(path.with_name(CONFIG), size, notes, named_weights=path)
        if path.name.endswith(".index.json"):
            return _from_config(path.with_name(CONFIG), size, notes)
        return _from_config(path, size, notes)
    except OSError as error:
        what = f"{error.filename or name} cannot be read ({error.strerror})"
        raise Refused(what, f"{NAME_A_MODEL} on this machine") from None


def _starts_as_gguf(path: Path) -> bool:
    """Ollama keeps GGUF files under their hashes."""
    with open_file(path) as file:
        return file.read(len(MAGIC)) == MAGIC


def _from_folder(folder: Path, size: int | None, notes: list[str]) -> Model:
    # A projector for images is a GGUF file too, and is no model by itself.
    models = [path for path in weights.whole_files(folder, "*.gguf") if "mmproj" not in path.name]
    own = [*folder.glob("*.safetensors*"), *folder.glob("pytorch_model*")]
    has_own_weights = not all(map(weights.is_adapter, own))
    if (folder / CONFIG).exists() and (has_own_weights or not models):
        return _from_config(folder / CONFIG, size, notes)
    if len(models) == 1:
        return _from_gguf(models[0], size, notes)
    if models:
        fix = f"name one of {listed(path.name for path in models)}"
        raise Refused(f"{folder} holds {len(models)} models", fix)
    snapshots = sorted(str(path) for path in folder.glob("snapshots/*"))  # Hugging Face's cache
    fix = f"name a snapshot: {listed(snapshots)}" if snapshots else NAME_A_MODEL
    raise Refused(f"{folder} holds no {CONFIG} and no GGUF file", fix)


def _from_config(
    path: Path, size: int | None, notes: list[str], named_weights: Path | None = None
) -> Model:
    config = Fields(str(path), read_object(path, LARGEST_CONFIG))
    cache = config_json.read_cache(config, notes)
    size = size or _weights_size(path, named_weights, config_json.least_weights(config), notes)
    return Model(cache, size, is_gguf=False)


def _weights_size(config: Path, named: Path | None, least: int, notes: list[str]) -> int:
    if named and weights.is_adapter(named):
        raise Refused(f"{named} is an adapter, and not a model's weights", NAME_A_MODEL)
    if named:
        size = weights.of_safetensors(named)
    else:
        # A config under another name was copied out of its folder, so its neighbours are not its.
        size = weights.in_folder(config.parent, least, notes) if config.name == CONFIG else 0
    if not size:
        raise Refused(f"no weights were found for {config}", weights.GIVE_WEIGHTS)
    if size < least:
        what = f"the weights found for {config} take {format_size(size)}, too little to be whole"
        raise Refused(what, f"finish the download, or {weights.GIVE_WEIGHTS}")
    return size


def _from_gguf(path: Path, size: int | None, notes: list[str]) -> Model:
    first = weights.shards_of(path)[0]  # only the first part has the settings
    header = read_header(first)
    cache = gguf.read_cache(str(first), header.values, notes)
    return Model(cache, size or weights.of_gguf(first, header, notes), is_gguf=True)

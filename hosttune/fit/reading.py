"""From the path that the user names to a model."""

from pathlib import Path

from hosttune.errors import Refused, listed
from hosttune.fit import config_json, gguf, weights
from hosttune.fit.fields import Fields
from hosttune.fit.files import NAME_A_MODEL, open_file, read_object
from hosttune.fit.gguf_header import MAGIC, read_header
from hosttune.fit.model import Model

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
            return _from_config(path.with_name(CONFIG), size or weights.of_safetensors(path), notes)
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
    has_own_weights = any(folder.glob("*.safetensors*")) or any(folder.glob("pytorch_model*"))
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


def _from_config(path: Path, size: int | None, notes: list[str]) -> Model:
    cache = config_json.read_cache(Fields(str(path), read_object(path, LARGEST_CONFIG)), notes)
    # A config under another name was copied out of its folder, so its neighbours are not its own.
    if not size and path.name == CONFIG:
        size = weights.in_folder(path.parent, notes)
    if not size:
        raise Refused(f"no weights were found for {path}", weights.GIVE_WEIGHTS)
    return Model(cache, size, is_gguf=False)


def _from_gguf(path: Path, size: int | None, notes: list[str]) -> Model:
    first = weights.shards_of(path)[0]  # only the first part has the settings
    header = read_header(first)
    cache = gguf.read_cache(str(first), header.values, notes)
    return Model(cache, size or weights.of_gguf(first, header, notes), is_gguf=True)

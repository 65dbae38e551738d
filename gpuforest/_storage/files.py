"""An estimator in one safetensors file, with a format number and a checksum."""

import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .migration import upgrade_file
from .values import decode_value, encode_value

FORMAT = 3
# safetensors writes metadata in no fixed order. With one key, equal forests give equal files.
METADATA_KEY = "gpuforest"


def damaged(source: object, fault: object) -> ValueError:
    return ValueError(f"{source} is damaged: {str(fault).rstrip('.')}.")


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Data of the wrong form can trip any of these. To the user they all mean the same."""
    try:
        yield
    except ValueError as error:
        raise damaged(source, error) from error
    except (TypeError, LookupError, OverflowError, RecursionError) as error:
        raise damaged(source, f"its description is malformed ({error!r})") from error


def write_estimator(path: str | os.PathLike[str], name: str, parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """`state` is that of its fitted forest."""
    arrays = dict(state["arrays"])
    description = {
        "estimator": name,
        "parameters": {key: encode_value(value, key, arrays) for key, value in parameters.items()},
        "fitted": {key: encode_value(value, key, arrays) for key, value in state["fitted"].items()},
        "columns": state["columns"],
    }
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    write_arrays(arrays, path)


def read_estimator(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The name, parameters and state that `write_estimator` was given, in the current format and not yet checked."""
    arrays, number = read_arrays(path)
    with reading(path):
        description = json.loads(arrays["description"].tobytes())
        parameters, fitted = (
            {key: decode_value(data, key, arrays) for key, data in dict(description[part]).items()}
            for part in ("parameters", "fitted")
        )
        state = {"columns": description.get("columns"), "arrays": arrays, "fitted": fitted}
        return description["estimator"], parameters, upgrade_file(number, description["estimator"], parameters, state)


def check_format(source: object, number: object) -> None:
    if type(number) is not int or number < 1:
        raise damaged(source, "it has no valid format number")
    if number > FORMAT:
        raise ValueError(
            f"{source} has format {number}, which is newer than this gpuforest can read ({FORMAT}). Upgrade gpuforest."
        )


def checksum(arrays: dict[str, np.ndarray]) -> str:
    """SHA-256 of each array's name, type, shape and bytes, in the order of the names."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()


def write_arrays(arrays: dict[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """Replace the file at `path` in one step, or else leave its folder as it was."""
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    metadata = {METADATA_KEY: json.dumps({"format": FORMAT, "sha256": checksum(arrays)})}
    # Like any other write, this goes through a symbolic link.
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is not a regular file.")
    with tempfile.TemporaryDirectory(prefix=".gpuforest-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        # safetensors makes a file that only its owner can read. An empty one shows what the umask allows.
        draft.touch()
        mode = stat.S_IMODE(draft.stat().st_mode)
        try:
            save_file(arrays, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot save to {path}: {error}") from error
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            _keep_access(target, draft)
        else:
            draft.chmod(mode)
        draft.replace(target)


def _keep_access(old: Path, new: Path) -> None:
    """Give the new file the old one's permissions and access lists, and its group and owner if this process may."""
    status = old.stat()
    shutil.copystat(old, new)
    os.utime(new)
    if not hasattr(os, "chown"):  # Windows
        return
    try:
        os.chown(new, -1, status.st_gid)
    except OSError:
        # The group that the file has instead must gain nothing: it may do only what everybody could.
        new.chmod(stat.S_IMODE(status.st_mode) & (~stat.S_IRWXG | (status.st_mode & stat.S_IRWXO) << 3))
    with suppress(OSError):
        os.chown(new, status.st_uid, -1)


def read_arrays(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], int]:
    """The arrays, and the format number."""
    # This raises Python's own errors for a path that is missing, a folder, or not readable.
    Path(path).open("rb").close()
    try:
        with safe_open(os.fspath(path), framework="np") as file:
            seal = _read_seal(path, file.metadata() or {})
            try:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
            except (TypeError, ValueError, AttributeError) as error:
                raise damaged(path, "it holds an array that NumPy cannot represent") from error
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a gpuforest model file: {error}") from error
    if seal.get("sha256") != checksum(arrays):
        raise damaged(path, "its contents do not match its checksum")
    return arrays, seal["format"]


def _read_seal(path: object, metadata: dict[str, str]) -> dict[str, Any]:
    try:
        seal = dict(json.loads(metadata[METADATA_KEY]))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a gpuforest model file: it has no format number.") from error
    check_format(path, seal.get("format"))
    return seal

"""The example dataset: 1,797 handwritten digits of 8 by 8 pixels, as scikit-learn ships them.

E. Alpaydin and C. Kaynak (1998), Optical Recognition of Handwritten Digits, UCI Machine Learning Repository,
licensed under CC BY 4.0. Each sample is stored as a plain PGM image, `<train or test>/<digit>/<number>.pgm`.
"""

import gzip
import io
import tempfile
from importlib.util import find_spec
from pathlib import Path

from forestage.errors import ForestageError
from forestage.storage.uri import Uri

CREDIT = "Handwritten digits by E. Alpaydin and C. Kaynak (1998), UCI Machine Learning Repository, CC BY 4.0"

_HELD_OUT_EVERY = 5
_BRIGHTEST = 16


def write_digits(folder: Path) -> list[Path]:
    paths = []
    for number, (*pixels, digit) in enumerate(_samples()):
        split = "train" if number % _HELD_OUT_EVERY else "test"
        path = folder / split / str(digit) / f"{number:04}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = "".join(" ".join(map(str, pixels[start : start + 8])) + "\n" for start in range(0, 64, 8))
        path.write_text(f"P2\n8 8\n{_BRIGHTEST}\n{rows}")
        paths.append(path)
    return paths


def upload_digits(destination: Uri) -> None:
    from forestage.storage.bulk import upload_files

    with tempfile.TemporaryDirectory() as folder:
        paths = write_digits(Path(folder))
        upload_files([(path, destination / path.relative_to(folder).as_posix()) for path in paths])


def accuracy(model_bytes: bytes) -> float:
    """The share of the held-out digits that the example trainers' model.npz gets right."""
    import numpy as np

    held_out = np.array(_samples()[::_HELD_OUT_EVERY])
    with np.load(io.BytesIO(model_bytes)) as model:
        scores = held_out[:, :-1] / _BRIGHTEST @ model["weights"] + model["bias"]
    return float(np.mean(scores.argmax(axis=1) == held_out[:, -1]))


def _samples() -> list[list[int]]:
    """64 pixels and the digit. Read from scikit-learn's file, as importing it takes over a second."""
    package = find_spec("sklearn")
    if not package or not package.origin:
        raise ForestageError("The example dataset comes with scikit-learn. Run `pip install scikit-learn`.")
    text = gzip.decompress((Path(package.origin).parent / "datasets/data/digits.csv.gz").read_bytes())
    return [list(map(int, line.split(b","))) for line in text.splitlines()]

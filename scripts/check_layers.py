"""Checks that each folder of C includes only from itself and from the layers under it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include"
FRONT_ENDS = ["src/cli", "src/python"]  # these see the public headers alone
LAYERS = [  # from the bottom up
    PUBLIC,
    "kernels",
    "src/base",
    "src/tokenizer",
    "src/config",
    "src/tensor",
    "src/storage",
    "src/graph",
    "src/target",
    "src/ops",
    "src/exec",
    "src/formats",
    "src/data",
    "src/generate",
    "calibration",
    "src/gradient",
    "src/check",
    "src/rewrite",
    "src/plan",
    "src/backends",
    "src/methods",
    "src/report",
    "src/search",
    "src/job",
    "src/tools",
    "src/batch",
    "src/api",
    *FRONT_ENDS,
]
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def layer_of(path: Path) -> str | None:
    return next((layer for layer in LAYERS if path.is_relative_to(layer)), None)


def visible_from(layer: str) -> list[str]:
    return [PUBLIC, layer] if layer in FRONT_ENDS else LAYERS[: LAYERS.index(layer) + 1]


def find_header(root: Path, source: Path, name: str) -> Path | None:
    """Looks where the compiler does. None for a header from outside the project."""
    for folder in (source.parent, PUBLIC, ".", "src"):
        header = (root / folder / name).resolve()
        if header.is_file() and header.is_relative_to(root):
            return header.relative_to(root)
    return None


def faults_in(root: Path, source: Path) -> Iterator[str]:
    layer = layer_of(source)
    if layer is None:
        yield f"{source}: its folder is not a layer; add it to scripts/check_layers.py"
        return
    for number, line in enumerate((root / source).read_text("utf-8").splitlines(), 1):
        match = INCLUDE.match(line)
        header = find_header(root, source, match[1]) if match else None
        if header and layer_of(header) not in visible_from(layer):
            yield f"{source}:{number}: {layer} must not include {header}"


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".").resolve()
    tops = {Path(layer).parts[0] for layer in LAYERS}
    sources = sorted(
        path.relative_to(root) for top in tops for path in root.glob(f"{top}/**/*.[ch]")
    )
    faults = [fault for source in sources for fault in faults_in(root, source)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

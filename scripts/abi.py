"""Holds the shared library to the record of its binary interface, packaging/abi.txt.

With --update it records additions. Nothing leaves the record while the soname stays.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Like those that state their size, these structs may grow.
MADE_BY_THE_LIBRARY = {"ptq_metric_input", "ptq_spec"}


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def without_names(parameters: str) -> str:
    return re.sub(r"(?<=[ *])\w+(?=,|$)", "", parameters).replace(" ,", ",").strip()


def declarations(code: str) -> Iterator[str]:
    for result, name, parameters in re.findall(r"(?<=[;}]) ([\w *]+?)(ptq_\w+)\((.*?)\);", code):
        yield f"function {name}: {result}({without_names(parameters)})"
    for result, name, parameters in re.findall(r"typedef ([\w *]+)\(\*(ptq_\w+)\)\((.*?)\);", code):
        yield f"callback {name}: {result}({without_names(parameters)})"


def questions(code: str, macros: str) -> Iterator[tuple[str, str]]:
    """Each fact that takes a compiler, and the C expression for its number."""
    for body, name in re.findall(r"typedef struct \w+ {(.*?)} (ptq_\w+);", code):
        if not body.startswith(" size_t size;") and name not in MADE_BY_THE_LIBRARY:
            yield f"struct {name}: size", f"sizeof({name})"
        for member in body.split(";")[:-1]:
            kind = re.sub(r"[ *]*\w+(\[\d+\])?(,.*)?$", "", member).strip()
            for stars, field, length in re.findall(r"(\**)(\w+)(\[\d+\])?(?:,|$)", member):
                yield (
                    f"field {name}.{field}: {kind}{stars}{length} at",
                    f"offsetof({name}, {field})",
                )
    enumerators = "".join(re.findall(r"typedef enum \w+ {(.*?)}", code))
    numbers = re.findall(r"#define (PTQ_\w+) \(?-?\d", macros)
    for name in [*re.findall(r"PTQ_\w+", enumerators), *numbers]:
        yield f"constant {name}:", name


def answers(asked: Iterator[tuple[str, str]], include: Path) -> list[str]:
    lines = "".join(f'printf("{fact} %ld\\n", (long)({number}));' for fact, number in asked)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "abi.c"), Path(folder, "abi")
        source.write_text(f"#include <ptq/ptq.h>\n#include <stdio.h>\nint main(void) {{{lines}}}")
        output("cc", "-I", include, source, "-o", program)
        return output(program).splitlines()


def describe(library: Path, include: Path) -> set[str]:
    preprocess = ("cc", "-E", "-P", f"-I{include}", f"{include}/ptq/ptq.h")
    code = " ".join(re.sub(r"(?m)^#.*", "", output(*preprocess)).split())
    facts = {*declarations(code), *answers(questions(code, output(*preprocess, "-dM")), include)}

    declared = {fact.split()[1].rstrip(":") for fact in facts if fact.startswith("function")}
    exported = set(output("nm", "-D", "--defined-only", "--format=just-symbols", library).split())
    if declared != exported:
        sys.exit(f"exported or declared in ptq.h, but not both: {sorted(declared ^ exported)}")
    return facts | {f"soname {output('objdump', '-p', library).split('SONAME')[1].split()[0]}"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true")
    parser.add_argument("--library", type=Path, default=ROOT / "build/libptq.so")
    parser.add_argument("--include", type=Path, default=ROOT / "include")
    parser.add_argument("--record", type=Path, default=ROOT / "packaging/abi.txt")
    arguments = parser.parse_args()

    facts = describe(arguments.library, arguments.include)
    recorded = set(arguments.record.read_text().splitlines())
    same_soname = any(fact.startswith("soname") for fact in facts & recorded)
    if same_soname and (broken := sorted(recorded - facts)):
        print(
            "Programs built earlier rely on these, which are gone or changed:", *broken, sep="\n  "
        )
        return 1
    if arguments.update:
        arguments.record.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    elif added := sorted(facts - recorded):
        print("Record these additions with `python3 scripts/abi.py --update`:", *added, sep="\n  ")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

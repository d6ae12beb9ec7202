"""Check which C files call which, from the symbols of their object files.

Usage: calls.py BUILD_DIRECTORY, from the top of the source tree.

No files may call each other in a circle, and a folder may call only those
before it in FOLDERS.  Using a variable counts as a call.
"""

import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

# The last is for the files directly in src.
FOLDERS = """common base catalog pool publisher target server apply sql session load verify watch sync
    control follow monitor check worker testing src""".split()

# The client program is linked by itself, so it can call only "common".
PROGRAM = "cli"

# For each file: the files that it calls, and the symbols by which it does.
Calls = dict[Path, dict[Path, list[str]]]


def symbols(object_file: Path, kind: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", kind, str(object_file)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def read_calls(build: Path, sources: list[Path]) -> Calls:
    objects = {source: build / source.with_suffix(".o") for source in sources}
    home = {s: source for source, o in objects.items() for s in symbols(o, "--defined-only")}
    calls: Calls = {source: defaultdict(list) for source in sources}
    for source, object_file in objects.items():
        for symbol in symbols(object_file, "--undefined-only"):
            if symbol in home:
                calls[source][home[symbol]].append(symbol)
    return calls


def describe(calls: Calls, caller: Path, callee: Path) -> str:
    return f"{caller} calls {callee}: {', '.join(calls[caller][callee])}"


def remove_wrong_directions(calls: Calls) -> list[str]:
    """Describe the calls to later folders, and remove them from the graph."""
    problems = []
    for caller, callees in calls.items():
        for callee in list(callees):
            if FOLDERS.index(callee.parent.name) > FOLDERS.index(caller.parent.name):
                problems.append("wrong direction: " + describe(calls, caller, callee))
                del callees[callee]
    return problems


def remove_circles(calls: Calls) -> list[str]:
    """Describe circles until none is left, removing the thinnest link of each."""
    problems: list[str] = []
    while True:
        try:
            graphlib.TopologicalSorter(calls).prepare()
            return problems
        except graphlib.CycleError as error:
            links = list(zip(error.args[1][1:], error.args[1]))
        problems.append("\n    ".join(["circle:"] + [describe(calls, *link) for link in links]))
        caller, callee = min(links, key=lambda link: len(calls[link[0]][link[1]]))
        del calls[caller][callee]


def main() -> None:
    build = Path(sys.argv[1])
    sources = sorted(Path("src").rglob("*.c"))
    unknown = {source.parent.name for source in sources} - {PROGRAM, *FOLDERS}
    if unknown:
        sys.exit(f"give these folders a place in FOLDERS of {sys.argv[0]}: {' '.join(unknown)}")

    library = read_calls(build, [s for s in sources if s.parent.name != PROGRAM])
    program = read_calls(build, [s for s in sources if s.parent.name == PROGRAM])
    problems = remove_wrong_directions(library) + remove_circles(library) + remove_circles(program)
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()

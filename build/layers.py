#!/usr/bin/python3
"""Checks that imports point one way: build/layers.py [SOURCE_DIRECTORY]

A file may include its own part, and the parts that LAYERS allows it. A unit is a .c file with its header. Units may not
form a cycle, and a function is declared in its own unit's header, so the includes show who calls whom.
"""
import graphlib
import pathlib
import re
import sys

# Each part, with the parts just below it. A part may use all that those may.
LAYERS: dict[str, list[str]] = {
    "common": [],
    "ctl": ["common"],
    "methods": [],
    "core": ["common", "methods"],
    "formats": ["core"],
    "spawn": ["core"],
    "async": ["core"],
    "httpd/mod_proxy": ["formats", "async"],
    "httpd/runtime": ["httpd/mod_proxy"],
    "httpd/log": ["httpd/runtime"],
    "httpd/detach": ["httpd/runtime"],
    "httpd/role": ["httpd/runtime"],
    "httpd/threads": ["httpd/mod_proxy"],
    "httpd/async": ["httpd/runtime"],
    "httpd/members": ["httpd/log", "httpd/async"],
    "httpd/transport": ["httpd/members"],
    "httpd/probe": ["httpd/members", "httpd/role", "httpd/threads"],
    "httpd/config": ["httpd/members", "spawn"],
    "httpd/spawn": ["httpd/config"],
    "httpd/store": ["httpd/config", "httpd/detach"],
    "httpd/discovery": ["httpd/store", "httpd/role", "httpd/threads"],
    "httpd/fleet": ["httpd/store", "httpd/role", "httpd/threads"],
    "httpd/judge": ["httpd/fleet"],
    "httpd/tick": ["httpd/probe", "httpd/discovery", "httpd/judge", "httpd/transport"],
    "httpd/request": ["httpd/transport", "httpd/spawn", "httpd/tick"],
    "httpd/manager": ["httpd/fleet", "httpd/spawn"],
    "httpd/layout": ["httpd/members"],
    "httpd/startup": ["httpd/store", "httpd/layout"],
    "httpd/module": ["httpd/request", "httpd/manager", "httpd/startup"],
}

# Headers that list the entries of a table, each of which has its own file.
TABLES = {"ctl/commands", "methods/methods"}


def part_of(unit: str) -> str:
    return "/".join(unit.split("/")[: 2 if unit.startswith("httpd/") else 1])


def reach(part: str) -> set[str]:
    return {part}.union(*(reach(below) for below in LAYERS[part]))


def includes_of(root: pathlib.Path, path: pathlib.Path) -> list[str]:
    """The units of ours that the file includes, however it spells them."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+)[">]', path.read_text(), re.M)
    found = [(base / name).resolve() for name in names for base in (path.parent, root)]
    return [str(each.relative_to(root).with_suffix("")) for each in found if each.is_file() and root in each.parents]


def misdeclared(root: pathlib.Path, path: pathlib.Path) -> list[str]:
    """The functions that a .c file offers and no header of its own declares."""
    tables = [root / f"{table}.h" for table in TABLES if (root / table).parent == path.parent]
    declared = "".join(header.read_text() for header in [path.with_suffix(".h"), *tables] if header.exists())
    offered = re.findall(r"^(?!static|typedef)(?:\w[\w *]*[ *\n])?(\w+)\([^;{]*\)\n\{", path.read_text(), re.M)
    private = re.findall(r"^static[^(]*?(\w+)\(", path.read_text(), re.M)
    return [name for name in offered if name not in ("main", *private) and f"{name}(" not in declared]


def check(root: pathlib.Path) -> list[str]:
    faults = []
    graph: dict[str, set[str]] = {}
    for path in sorted(root.rglob("*.[ch]")):
        name = path.relative_to(root)
        unit = str(name.with_suffix(""))
        if part_of(unit) not in LAYERS:
            faults.append(f"{name} is in no layer. Add its part to build/layers.py.")
            continue
        used = set(includes_of(root, path)) - {unit}
        graph.setdefault(unit, set()).update(used)
        allowed = reach(part_of(unit))
        faults += [f"{name} may not include {other}.h." for other in sorted(used) if part_of(other) not in allowed]
        if path.suffix == ".c":
            faults += [f"{name} defines {each}, which {unit}.h must declare." for each in misdeclared(root, path)]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        faults.append("These include each other in a cycle: " + ", ".join(reversed(error.args[1])))
    return faults


if __name__ == "__main__":
    source = pathlib.Path(sys.argv[1]) if len(sys.argv) > 1 else pathlib.Path(__file__).parents[1] / "modules/ballast"
    sys.exit("\n".join(check(source.resolve())) or None)

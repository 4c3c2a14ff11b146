"""Write api.md from the docstrings: `python docs/make_api.py`."""

import inspect
from pathlib import Path

import quantal as q


def entry(name, thing, level):
    signature = ""
    if inspect.isfunction(thing) or (inspect.isclass(thing) and name.split(".")[-1] not in RESULTS):
        parameters = inspect.signature(
            thing.__init__ if inspect.isclass(thing) else thing
        ).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
        signature = str(inspect.Signature(bare))
    return f"{'#' * level} `{name}{signature}`\n\n{inspect.cleandoc(thing.__doc__)}\n"


RESULTS = (
    "Branch",
    "Fit",
    "Solution",
    "Status",
    "Sweep",
    "Noise",
    "Gumbel",
    "Normal",
    "Logistic",
    "Laplace",
    "Cauchy",
)


def reference():
    things = {name: getattr(q, name) for name in sorted(q.__all__, key=str.lower)}
    for prefix in ("datasets", "library", "noise", "plot"):
        module = getattr(q, prefix)
        things.pop(prefix, None)
        for name, thing in vars(module).items():
            if name[0] != "_" and getattr(thing, "__module__", "").startswith(module.__name__):
                things[f"{prefix}.{name}"] = thing
    entries = [
        "# API reference\n\nEverything is under `import quantal as q`. `make_api.py` writes "
        "this page from the docstrings.\n"
    ]
    for name, thing in things.items():
        entries.append(entry(name, thing, 2))
        for key, member in vars(thing).items() if inspect.isclass(thing) else ():
            member = getattr(member, "__func__", getattr(member, "method", member))
            if (
                key[0] != "_"
                and (inspect.isfunction(member) or isinstance(member, property))
                and member.__doc__
            ):
                entries.append(entry(f"{name}.{key}", member, 3))
    return "\n".join(entries)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())

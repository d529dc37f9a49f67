"""Compare two surfaces, and say what worked with the old one and would not with the new."""

import ast


def breaks(old, new):
    return [
        *_modules(old["modules"], new["modules"]),
        *_words("command", old["commands"], new["commands"]),
        *_words("target", old["settings"], new["settings"]),
        *(
            f"provider {path} has moved"
            for path in old["providers"]
            if path not in new["providers"]
        ),
    ]


def _modules(old, new):
    for module, names in old.items():
        if module not in new:
            yield f"module {module} is gone"
            continue
        for name, before in names.items():
            if name not in new[module]:
                yield f"{module}:{name} is gone"
            elif before:
                problems = call_breaks(before, new[module][name])
                yield from (f"{module}:{name} {problem}" for problem in problems)


def _words(kind, old, new):
    """For the flags of commands and the settings of targets."""
    for owner, words in old.items():
        if owner not in new:
            yield f"{kind} {owner} is gone"
            continue
        for word, before in words.items():
            now = new[owner].get(word, "gone")
            eased = before.replace("required", "optional")
            allowed = {before, eased}
            if now not in allowed | {text.replace("a value", "values") for text in allowed}:
                yield f"{kind} {owner}: {word} was {before}, and is {now}"
        for word, now in new[owner].items():
            if word not in words and now.startswith("required"):
                yield f"{kind} {owner}: {word} is new and required"


def call_breaks(before, now):
    """Why a call that fitted the parameters `before` may not fit those of `now`."""
    if now is None:
        return ["can no longer be called"]
    old, new = _Parameters(before), _Parameters(now)
    problems = [f"lost the parameter {name}" for name in old.named if name not in new.named]
    for index, name in enumerate(old.ordered):
        found = new.ordered[index] if index < len(new.ordered) else None
        if found is None or (found != name and name in old.named):
            problems.append(f"no longer takes {name} in position {index + 1}")
    if old.more_ordered and not (new.more_ordered and len(new.ordered) == len(old.ordered)):
        problems.append("no longer takes the same *args")
    if old.more_named and not new.more_named:
        problems.append("no longer takes **kwargs")
    # No caller knows the name of a parameter that is only positional.
    renamed = dict(zip(old.ordered, new.ordered, strict=False))
    given = {name if name in old.named else renamed.get(name) for name in old.required}
    return problems + [f"now requires {name}" for name in new.required if name not in given]


class _Parameters:
    def __init__(self, text):
        parsed = ast.parse(f"def f{text.replace('=', '=0')}: pass").body[0].args
        self.ordered = [one.arg for one in parsed.posonlyargs + parsed.args]
        self.named = [one.arg for one in parsed.args + parsed.kwonlyargs]
        self.more_ordered, self.more_named = bool(parsed.vararg), bool(parsed.kwarg)
        keywords = zip(parsed.kwonlyargs, parsed.kw_defaults, strict=True)
        self.required = self.ordered[: len(self.ordered) - len(parsed.defaults)]
        self.required += [one.arg for one, default in keywords if default is None]

"""Whether the stack's `modelAliases` lead to models that the OpenAI front will offer."""

import json
import shlex
from collections.abc import Iterator, Mapping

from tritonup.errors import suggest
from tritonup.front.routes import route_of
from tritonup.repository.config import composed
from tritonup.repository.findings import Severity
from tritonup.repository.selection import Selection


def faulty_aliases(
    aliases: Mapping[str, str], selection: Selection
) -> Iterator[tuple[Severity, str, str]]:
    """Each with its cause and its fix. A stack may well leave out the model of a shipped alias."""
    for alias, name in aliases.items():
        path = shlex.quote(f"modelAliases[{json.dumps(alias, ensure_ascii=False)}]")
        removal = f"run `pulumi config rm --path {path}`."
        if not (source := selection.sources.get(composed(name))):
            yield (
                "warning",
                f"The alias `{alias}` is left out, since this stack does not serve `{name}`."
                f"{suggest(name, selection.sources)}",
                f"Name another model, or {removal}",
            )
        elif source.config.output and not route_of(source.backend, source.config):
            yield (
                "error",
                f"`{alias}` is an alias of `{name}`, which fits none of OpenAI's routes.",
                f"Name a language, embedding, reranking or speech model, or {removal}",
            )

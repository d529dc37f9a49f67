"""Follow a tour as its reader would: type each command, and answer what it asks."""

import base64
import re
import time
from pathlib import Path

from tests.docs.tours import tour

# Commands that run until they are stopped, and what each prints once it works.
_SERVERS = {
    r"tritonup tunnel\b": "/metrics",
    r"tritonup alerts\b": "Listening",
    r"tritonup logs .*--follow": "\n",
    r"tritonup status .*--watch": "ready",
    r"prometheus\b": "Server is ready",
    r"ssh .*-N\b": "Entering interactive session",
}
# Files that the pages expect their reader to have. The photo is one red pixel.
_OWN_FILES = {
    "reviews.csv": b"id,review\n7,A joy to use.\n8,It broke.\n",
    "photo.png": base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
    ),
}


class Reader:
    """`edits` maps patterns in the examples to what this test needs in their place.

    `answers` has the values for `export NAME=…` and for `pulumi config set --secret KEY`.
    """

    def __init__(self, name, terminal, *, edits=None, answers=None):
        self._terminal, self._edits, self._answers = terminal, edits or {}, answers or {}
        self._ahead, self._printed, self._page = tour(name), [], None
        assert self._ahead, f"The tour `{name}` has no steps."
        # One that no longer fits could leave a real service's address in a command.
        unused = [p for p in self._edits if not any(re.search(p, s.text) for s in self._ahead)]
        assert not unused, f"These edits fit no step of the tour `{name}`: {unused}"
        terminal.env["PULUMI_SKIP_CONFIRMATIONS"] = "true"

    def read(self, *, through=None):
        """Run the steps up to one that starts so, or else all. Returns what the last printed."""
        while self._ahead:
            step = self._ahead.pop(0)
            if step.page != self._page:
                self._terminal.stop_serving()
                self._page = step.page
            text = step.text
            # Python blocks that follow each other on a page are one program.
            while self._ahead and _is_sequel(self._ahead[0], step):
                text += self._ahead.pop(0).text
            began = time.monotonic()
            try:
                printed = self._save(step) if step.file else self._run(step.language, text)
                self._printed.append((text, printed))
            except AssertionError as error:
                raise AssertionError(f"{step}\n{error}") from None
            print(f"{time.monotonic() - began:5.1f} s  {step}")
            if through and text.startswith(through):
                return self._printed[-1][1]
        assert not through, f"No step starts with `{through}`."
        return self._printed[-1][1]

    def printed(self, part):
        """The output of the first step whose text has this in it."""
        outputs = [output for text, output in self._printed if part in text]
        assert outputs, f"No step has `{part}` in it."
        return outputs[0]

    def _save(self, step):
        Path(self._terminal.env["PWD"], step.file).write_text(step.text)
        return ""

    def _run(self, language, text):
        for pattern, replacement in self._edits.items():
            text = re.sub(pattern, replacement, text)
        for name, content in _OWN_FILES.items():
            if name in text:
                Path(self._terminal.env["PWD"], name).write_bytes(content)
        if language == "python":
            return self._terminal.run("python -", input=text)
        text = re.sub(r"(\w+)=…", lambda blank: f"{blank[1]}={self._answer(blank[1])}", text)
        command = re.sub(r"\s+&\s*(#.*)?$", "", text)
        for pattern, ready in _SERVERS.items():
            if re.match(pattern, command):
                return self._terminal.serve(command, ready)
        assert command == text, "Say in _SERVERS what this command prints once it is ready."
        asked = re.match(r"pulumi config set --secret (?:--path )?(\S+)", text)
        return self._terminal.run(text, input=self._answer(asked[1]) if asked else "")

    def _answer(self, name):
        return self._answers.get(name, "only-for-this-test")


def _is_sequel(step, first):
    both_run = not (step.file or first.file)
    return both_run and step.page == first.page and step.language == first.language == "python"

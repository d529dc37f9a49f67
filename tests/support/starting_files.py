"""Lets tests share a deployment, whatever the last one did to its project."""

import shutil


class StartingFiles:
    """A stack's settings and its models, as they are when this is made."""

    def __init__(self, project, stack):
        self._models, self._settings = project.models, project.files.stack_file(stack)
        self._copy = shutil.copytree(self._models, project.workdir / "starting-models")
        self._text = self._settings.read_text()

    def restore(self):
        """Put them back, and say whether any had changed."""
        same_models = _contents(self._models) == _contents(self._copy)
        if same_models and self._settings.read_text() == self._text:
            return False
        shutil.rmtree(self._models, ignore_errors=True)
        shutil.copytree(self._copy, self._models)
        self._settings.write_text(self._text)
        return True


def _contents(folder):
    return {
        path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")
    }

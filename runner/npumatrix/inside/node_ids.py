"""A test's id, as pytest writes it: `folder/test_file.py::Class::test_name[parameters]`."""

from __future__ import annotations

from typing import NamedTuple


class TestId(NamedTuple):
    """An id in its parts. The id of a whole file has only `file`."""

    file: str
    # Outermost first.
    classes: tuple[str, ...] = ()
    name: str = ""
    # With their brackets. They may hold anything, such as "::".
    parameters: str = ""

    @classmethod
    def parse(cls, text: str) -> TestId:
        file, _, rest = text.partition("::")
        names, bracket, parameters = rest.partition("[")
        *classes, name = names.split("::")
        return cls(file, tuple(classes), name, bracket + parameters)

    def __str__(self) -> str:
        return self.function + self.parameters

    @property
    def is_file(self) -> bool:
        return not self.name

    @property
    def function(self) -> str:
        """The id without its parameters, which all the tests of one function share."""
        return self.file if self.is_file else "::".join([self.file, *self.classes, self.name])

    @property
    def as_written(self) -> str:
        """The function or class that it names, as `comes_from` takes it."""
        names = [*self.classes, self.name]
        return ".".join(names if self.name.startswith("test") else [*names, "*"])

    def selectors(self) -> list[str]:
        """Return the ids that select this test, narrowest first: its own, its function's, its classes', its file's."""
        owners = ["::".join([self.file, *self.classes[:depth]]) for depth in range(len(self.classes), -1, -1)]
        return list(dict.fromkeys([str(self), self.function, *owners]))

    def comes_from(self, written: str) -> bool:
        """Whether this is, or was generated from, a function that is written as "test_x" or "Class.test_x".

        "Class.*" stands for every test of a class.
        """
        written_class, _, written_name = written.rpartition(".")
        own_class = self.classes[-1] if self.classes else ""
        # torch appends the device to a class's name, and the parameters to a function's.
        if not own_class.startswith(written_class.rpartition(".")[2]):
            return False
        if written_name == "*":
            return True
        return self.name == written_name or self.name.startswith(f"{written_name}_")

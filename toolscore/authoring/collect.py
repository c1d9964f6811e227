"""Finding the marked functions and methods in modules and objects."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from toolscore.authoring.decorator import mark_of
from toolscore.authoring.signature import DefinitionError, FunctionTool


@dataclass
class Toolbox:
    tools: dict[str, FunctionTool] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # one bad function does not cost the others

    def add(self, function: Callable[..., Any]) -> None:
        mark = mark_of(function)
        if mark is None or any(function == known.function for known in self.tools.values()):
            return
        try:
            found = FunctionTool(function, mark)
        except DefinitionError as error:
            self.problems.append(str(error))
            return
        if (first := self.tools.setdefault(found.name, found)) is not found:
            self.problems.append(
                f"{found.place}: there is already a tool named {found.name}, from {first.place}. "
                'Give one of them @tool(name="..."), or keep a single instance of their class.'
            )

    def add_object(self, holder: object) -> None:
        for name in _marked_methods(type(holder)):
            self.add(getattr(holder, name))

    def add_class(self, cls: type) -> None:
        """A class of which the module made no instance."""
        methods = _marked_methods(cls)
        unbound = [name for name, each in methods.items() if not isinstance(each, staticmethod | classmethod)]
        if unbound:
            try:
                self.add_object(cls())
                return
            except Exception as error:
                self.problems.append(
                    f"{cls.__name__} has @tool methods, but {cls.__name__}() failed ({error}). "
                    f"Make an instance at the top level of the file: instance = {cls.__name__}(...)"
                )
        for name in methods:
            if name not in unbound:
                self.add(getattr(cls, name))

    def add_modules(self, modules: Iterable[ModuleType]) -> None:
        values = list({id(each): each for module in modules for each in _public_values(module)}.values())
        classes = [each for each in values if issubclass(type(each), type) and _marked_methods(each)]
        in_use = {type(each) for each in values}
        for value in values:
            if mark_of(value):
                self.add(value)
                in_use.add(type(getattr(inspect.unwrap(value), "__self__", None)))
            elif not issubclass(type(value), type | ModuleType):
                self.add_object(value)
        for cls in classes:
            others = in_use | (set(classes) - {cls})
            if not any(cls in other.__mro__ for other in others):
                self.add_class(cls)


def _public_values(module: ModuleType) -> Iterator[Any]:
    return (value for name, value in list(vars(module).items()) if not name.startswith("__"))


def _marked_methods(cls: type) -> dict[str, Any]:
    if cls.__module__ == "builtins":
        return {}
    members = {name: value for base in reversed(cls.__mro__[:-1]) for name, value in vars(base).items()}
    return {name: value for name, value in members.items() if mark_of(value)}

"""Finding the marked functions and methods in modules and objects."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from toolscore.authoring.decorator import mark_of
from toolscore.authoring.signature import USE_WRAPS, DefinitionError, FunctionTool, place_of, wrapped_without_trace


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
            clash = (
                "its class has several instances. Keep one at the top level, or serve their methods under other names"
                if first.place == found.place
                else f"the other is at {first.place}. Rename one"
            )
            self.problems.append(f'{found.place}: two tools are named {found.name}: {clash}: @tool(name="...").')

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
                    f"{place_of(methods[unbound[0]])}: this is a method, and {cls.__name__}() failed ({error}). "
                    f"Make an instance at the top level of the file: instance = {cls.__name__}(...)"
                )
        for name in methods:
            if name not in unbound:
                self.add(getattr(cls, name))

    def add_modules(self, modules: list[ModuleType]) -> None:
        values = list({id(each): each for module in modules for each in _public_values(module)}.values())
        classes = [each for each in values if issubclass(type(each), type) and _marked_methods(each)]
        in_use = {type(each) for each in values}
        for value in values:
            if mark_of(value):
                self.add(value)
                in_use.add(type(getattr(inspect.unwrap(value), "__self__", None)))
            elif not issubclass(type(value), type | ModuleType):
                self.add_object(value)
        for module in modules:
            self.problems += _hidden_by_decorators(module)
        for cls in classes:
            others = in_use | (set(classes) - {cls})
            if not any(cls in other.__mro__ for other in others):
                self.add_class(cls)


def _public_values(module: ModuleType) -> Iterator[Any]:
    return (value for name, value in list(vars(module).items()) if not name.startswith("__"))


def _hidden_by_decorators(module: ModuleType) -> list[str]:
    return [
        f"{place_of(inner)}: {name} is not served, because a decorator above @tool hides it. {USE_WRAPS}."
        for name, value in list(vars(module).items())
        if (inner := wrapped_without_trace(value)) and inner.__name__ == name and mark_of(inner) and not mark_of(value)
    ]


def _marked_methods(cls: type) -> dict[str, Any]:
    if cls.__module__ == "builtins":
        return {}
    members = {name: value for base in reversed(cls.__mro__[:-1]) for name, value in vars(base).items()}
    return {name: value for name, value in members.items() if mark_of(value)}

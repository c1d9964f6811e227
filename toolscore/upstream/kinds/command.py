"""A "command" server: any program that speaks MCP on its standard streams."""

from typing import Self

from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.section import NonEmpty, Text
from toolscore.manifest.schema.server import Expanded, Identifying, ProgramSettings
from toolscore.manifest.variables import Variables
from toolscore.upstream.kinds.connector import ProgramConnector


class CommandSettings(ProgramSettings):
    """The keys of a "command" server."""

    kind = "command"
    is_command_line = True

    command: Identifying[Expanded[NonEmpty]]
    args: Identifying[Expanded[list[Text]]] = []

    @property
    def executable(self) -> str:
        return self.command

    @property
    def arguments(self) -> list[str]:
        return self.args

    def normalized(self, variables: Variables, problems: list[KeyProblem]) -> Self:
        command = self.absolute_program(self.command, variables)
        return super().normalized(variables, problems).model_copy(update={"command": command})


class CommandConnector(ProgramConnector[CommandSettings]):
    """Runs the command."""

    settings_model = CommandSettings

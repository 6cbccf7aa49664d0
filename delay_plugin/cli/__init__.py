"""The `delay-plugin` command."""

from pkgutil import resolve_name
from typing import Any

import click

from delay_plugin.errors import SetupError
from delay_plugin.printable import printable

# A command's module is imported only when it is needed, so that none pays for another's libraries.
COMMANDS = {
    "run": "delay_plugin.cli.run:run",
    "send": "delay_plugin.cli.send:send",
    "cancel": "delay_plugin.cli.send:cancel",
    "dev": "delay_plugin.cli.dev:dev",
    "demo": "delay_plugin.cli.dev:demo",
    "topics": "delay_plugin.cli.topics:topics",
    "stats": "delay_plugin.cli.see:stats",
    "list": "delay_plugin.cli.see:list_timers",
    "show": "delay_plugin.cli.see:show",
    "pause": "delay_plugin.cli.stop:pause",
    "resume": "delay_plugin.cli.stop:resume",
    "purge": "delay_plugin.cli.stop:purge",
    "dlq": "delay_plugin.cli.repair:dlq",
    "redrive": "delay_plugin.cli.repair:redrive",
    "export": "delay_plugin.cli.repair:export",
    "import": "delay_plugin.cli.repair:import_timers",
    "doctor": "delay_plugin.cli.see:doctor",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(printable(str(error), keep_lines=True)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="delay-plugin")
def main() -> None:
    """Delayed delivery for Apache Kafka: on time and exactly once."""

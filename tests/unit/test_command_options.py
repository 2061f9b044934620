import pytest
import typer

from rowmill.cli.commands import application


def fraction_options(command):
    yield from ((command, option) for option in command.params if "float" in option.type.name.lower())
    for subcommand in getattr(command, "commands", {}).values():
        yield from fraction_options(subcommand)


def test_no_option_takes_nan():
    options = list(fraction_options(typer.main.get_command(application())))
    assert options
    for command, option in options:
        with pytest.raises(typer.BadParameter, match="should be a number"):
            option.process_value(typer.Context(command), "nan")
